"""What follows from a plan alone, worked out once."""

from collections.abc import Iterator

from sagaplan.plan.expr.references import INPUTS, ITEM, references_in
from sagaplan.plan.model import Plan


class Graph:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps = {step.id: step for step in plan.steps}
        self.needs = {step.id: step.needs() for step in plan.steps}
        self.dependants: dict[str, list[str]] = {step.id: [] for step in plan.steps}
        for step, needs in self.needs.items():
            for need in needs:
                self.dependants[need].append(step)

    def upstream(self, step: str) -> Iterator[str]:
        seen = dict.fromkeys(self.needs[step])
        trail = list(seen)
        while trail:
            yield (current := trail.pop())
            fresh = [need for need in self.needs[current] if need not in seen]
            seen |= dict.fromkeys(fresh)
            trail += fresh

    def choices(self, step: str) -> Iterator[list[str]]:
        """For each reference that has no default, the steps of which one must have a result."""
        for reference in self.steps[step].references():
            roots = [path.root for path in reference.paths]
            if reference.default is None and not {INPUTS, ITEM, step}.intersection(roots):
                yield roots

    def is_read(self, step: str) -> bool:
        found = (one for name in self.dependants.get(step, ()) for one in self.steps[name].references())
        return any(path.root == step for one in found for path in one.paths) or step in self.result_needs()

    def result_needs(self) -> list[str]:
        roots = (path.root for reference in references_in(self.plan.result) for path in reference.paths)
        return [root for root in dict.fromkeys(roots) if root in self.steps]
