"""The part of the check that looks at the graph: cycles, `requires`, and writes that come too early."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from sagaplan.plan.check.rules import fallback_tools, named_tools, tool_fallback
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Step
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.source import Place


@dataclass(frozen=True)
class Links:
    needs: dict[int, Place]
    """The steps that must end first, each with the place that says so."""
    skipped_without: set[str]


class Ordering:
    def __init__(
        self,
        steps: Sequence[Step],
        links: Sequence[Links],
        tools: Mapping[str, ToolSpec],
        diagnostics: Diagnostics,
    ) -> None:
        self._steps, self._links, self._tools, self._diagnostics = steps, links, tools, diagnostics
        self._graph = Graph({index: list(one.needs) for index, one in enumerate(links)})

    def check(self) -> None:
        self._cycles()
        self._requires()
        if len(self._graph.order) == len(self._steps):
            self._early_writes()
        self._unconditional_writes()

    def _cycles(self) -> None:
        for cycle in self._graph.cycles():
            names = [self._steps[index].id for index in (*cycle, cycle[0])]
            shown = names if len(names) <= 12 else [*names[:6], "…", *names[-3:]]
            place = self._links[cycle[0]].needs[cycle[1 % len(cycle)]]
            message = f"These steps wait for each other: {' needs '.join(shown)}. Remove one of the links."
            self._diagnostics.problem("CYCLE", place, message)

    def _requires(self) -> None:
        callers: defaultdict[str, int] = defaultdict(int)
        for index, step in enumerate(self._steps):
            for name in self._calls(step):
                callers[name] |= 1 << index
        for index in self._graph.order:
            step = self._steps[index]
            for key, name in named_tools(step):
                self._required_by(name, index, key, callers)
            if spare := tool_fallback(step, self._tools):
                with self._diagnostics.about_fallback(spare, of=step.tool):
                    self._required_by(spare, index, ("tool",), callers)

    def _calls(self, step: Step) -> list[str]:
        return [name for name in (step.tool, *fallback_tools(step, self._tools)) if name is not None]

    def _required_by(self, name: str, index: int, key: Place, callers: defaultdict[str, int]) -> None:
        for group in self._tools[name].policy.requires if name in self._tools else ():
            anywhere = reduce(or_, (callers[tool] for tool in group), 0)
            if not anywhere & self._graph.upstream[index]:
                self._unmet(index, key, name, group, anywhere)

    def _unmet(self, index: int, key: Place, name: str, group: Sequence[str], anywhere: int) -> None:
        if usable := anywhere & ~(self._graph.downstream[index] | 1 << index):
            move = f"Add after: [{self._steps[next(self._graph.members(usable))].id}]."
        else:
            move = "Add a step that calls it, and put this one after that."
        message = f"Tool {name!r} requires an earlier call of {' or '.join(map(repr, group))}. {move}"
        self._diagnostics.problem("UNMET_REQUIREMENT", ("steps", index, *key), message)

    def _early_writes(self) -> None:
        final = [index for index, step in enumerate(self._steps) if self._is_irreversible(step)]
        # One irreversible write must go before another, and what follows it cannot go first.
        earlier = sum(1 << index for index, step in enumerate(self._steps) if _may_fail(step))
        for index in final:
            earlier &= ~(self._graph.downstream[index] | 1 << index)
        for index in final:
            if loose := earlier & ~self._graph.upstream[index]:
                step, other = self._steps[index], self._steps[next(self._graph.members(loose))].id
                message = (
                    f"Step {step.id!r} cannot be undone, and may run before {other!r}, which can still fail. "
                    f"To make it wait, add after: [{other}]."
                )
                self._diagnostics.warn("EARLY_IRREVERSIBLE_WRITE", ("steps", index), message)

    def _is_irreversible(self, step: Step) -> bool:
        specs = map(self._tools.get, self._calls(step))
        return any(spec and spec.policy.writes and spec.policy.undo is None for spec in specs)

    def _unconditional_writes(self) -> None:
        for index, (step, links) in enumerate(zip(self._steps, self._links, strict=True)):
            spec = self._tools.get(step.tool or "")
            if step.when or not step.after or not spec or not spec.policy.writes:
                continue
            after = set(step.after) - links.skipped_without
            for other in (self._steps[need] for need in links.needs):
                if other.when and other.for_each is None and other.id in after:
                    message = (
                        f"The write {step.id!r} runs even when {other.id!r} is skipped by its when. "
                        "If it should not, give it the same when."
                    )
                    self._diagnostics.warn("UNCONDITIONAL_WRITE", ("steps", index, "after"), message)


def _may_fail(step: Step) -> bool:
    cushioned = step.kind == "wait" or (step.fallback is not None and step.fallback.tool is None)
    return not cushioned or bool(step.approval or step.assert_)
