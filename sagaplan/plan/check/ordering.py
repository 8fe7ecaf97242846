"""The part of the check that uses the graph: cycles, `requires`, and writes that may run too early."""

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
class Dependencies:
    needs: dict[int, Place]
    """The indexes of the steps that must end first, each with the place that creates the dependency."""
    skipped_without: set[str]
    """The step is skipped if any of these steps has no result."""


class OrderingChecker:
    def __init__(
        self,
        steps: Sequence[Step],
        dependencies: Sequence[Dependencies],
        tools: Mapping[str, ToolSpec],
        diagnostics: Diagnostics,
    ) -> None:
        self._steps, self._dependencies, self._tools, self._diagnostics = (
            steps,
            dependencies,
            tools,
            diagnostics,
        )
        self._graph = Graph({index: list(entry.needs) for index, entry in enumerate(dependencies)})

    def check(self) -> None:
        self._check_cycles()
        self._check_requires()
        if len(self._graph.order) == len(self._steps):
            self._warn_of_early_writes()
        self._warn_of_unconditional_writes()

    def _check_cycles(self) -> None:
        for cycle in self._graph.cycles():
            names = [self._steps[index].id for index in (*cycle, cycle[0])]
            shown = names if len(names) <= 12 else [*names[:6], "…", *names[-3:]]
            place = self._dependencies[cycle[0]].needs[cycle[1 % len(cycle)]]
            message = f"These steps wait for each other: {' needs '.join(shown)}. Remove one of the links."
            self._diagnostics.problem("CYCLE", place, message)

    def _check_requires(self) -> None:
        callers: defaultdict[str, int] = defaultdict(int)
        for index, step in enumerate(self._steps):
            for name in self._tools_called(step):
                callers[name] |= 1 << index
        for index in self._graph.order:
            step = self._steps[index]
            for key, name in named_tools(step):
                self._check_tool_requires(name, index, key, callers)
            if fallback := tool_fallback(step, self._tools):
                with self._diagnostics.about_fallback(fallback, of=step.tool):
                    self._check_tool_requires(fallback, index, ("tool",), callers)

    def _tools_called(self, step: Step) -> list[str]:
        return [name for name in (step.tool, *fallback_tools(step, self._tools)) if name is not None]

    def _check_tool_requires(self, name: str, index: int, key: Place, callers: defaultdict[str, int]) -> None:
        """Report each group in a tool's `requires` that no upstream step calls.

        `callers` gives, for each tool, the mask of the steps that call it.
        """
        for group in self._tools[name].policy.requires if name in self._tools else ():
            providers = reduce(or_, (callers[tool] for tool in group), 0)
            if not providers & self._graph.upstream[index]:
                self._report_unmet(index, key, name, group, providers)

    def _report_unmet(self, index: int, key: Place, name: str, group: Sequence[str], providers: int) -> None:
        if usable := providers & ~(self._graph.downstream[index] | 1 << index):
            advice = f"Add after: [{self._steps[next(self._graph.members(usable))].id}]."
        else:
            advice = "Add a step that calls it, and put this one after that."
        message = f"Tool {name!r} requires an earlier call of {' or '.join(map(repr, group))}. {advice}"
        self._diagnostics.problem("UNMET_REQUIREMENT", ("steps", index, *key), message)

    def _warn_of_early_writes(self) -> None:
        """Warn of each irreversible write that may run before a step that can still fail."""
        irreversible = [index for index, step in enumerate(self._steps) if self._is_irreversible(step)]
        # Leave out the irreversible writes, because one of them has to run before another. Also leave out the
        # steps downstream of them, which cannot run first.
        should_precede = sum(1 << index for index, step in enumerate(self._steps) if _may_fail(step))
        for index in irreversible:
            should_precede &= ~(self._graph.downstream[index] | 1 << index)
        for index in irreversible:
            if unordered := should_precede & ~self._graph.upstream[index]:
                step, other = self._steps[index], self._steps[next(self._graph.members(unordered))].id
                message = (
                    f"Step {step.id!r} cannot be undone, and may run before {other!r}, which can still fail. "
                    f"To make it wait, add after: [{other}]."
                )
                self._diagnostics.warn("EARLY_IRREVERSIBLE_WRITE", ("steps", index), message)

    def _is_irreversible(self, step: Step) -> bool:
        specs = map(self._tools.get, self._tools_called(step))
        return any(spec and spec.policy.writes and spec.policy.undo is None for spec in specs)

    def _warn_of_unconditional_writes(self) -> None:
        """Warn of each write that still runs when a step in its `after` is skipped by its `when`."""
        for index, (step, dependencies) in enumerate(zip(self._steps, self._dependencies, strict=True)):
            spec = self._tools.get(step.tool or "")
            if step.when or not step.after or not spec or not spec.policy.writes:
                continue
            after = set(step.after) - dependencies.skipped_without
            for other in (self._steps[need] for need in dependencies.needs):
                if other.when and other.for_each is None and other.id in after:
                    message = (
                        f"The write {step.id!r} runs even when {other.id!r} is skipped by its when. "
                        "If it should not, give it the same when."
                    )
                    self._diagnostics.warn("UNCONDITIONAL_WRITE", ("steps", index, "after"), message)


def _may_fail(step: Step) -> bool:
    cannot_fail = step.kind == "wait" or (step.fallback is not None and step.fallback.tool is None)
    return not cannot_fail or bool(step.approval or step.assert_)
