"""The part of the check that uses the graph: cycles, `requires`, and writes that may run too early."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from sagaplan.plan.check.names import Level
from sagaplan.plan.check.references import is_literal
from sagaplan.plan.check.rules import named_tools, tool_fallback, tools_called
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.graph import Graph
from sagaplan.plan.model import Step
from sagaplan.plan.policy import Policy, ToolSpec
from sagaplan.plan.source import Place


@dataclass(frozen=True)
class Dependencies:
    needs: dict[str, Place]
    """The steps that must end first, each with the place that creates the dependency."""
    skipped_without: set[str]
    """The step is skipped if any of these steps has no result."""
    callbacks: dict[str, Place]
    """The steps whose address it uses."""


class OrderingChecker:
    """Checks one list of steps, and then those inside it.

    `called_before` has the tools that are called upstream of the blocks around the list.
    """

    def __init__(
        self,
        level: Level,
        dependencies: Mapping[Place, Dependencies],
        tools: Mapping[str, ToolSpec],
        diagnostics: Diagnostics,
        called_before: frozenset[str] = frozenset(),
    ) -> None:
        self._level, self._all_dependencies = level, dependencies
        self._tools, self._diagnostics, self._called_before = tools, diagnostics, called_before
        self._steps = [named.step for named in level.steps]
        self._dependencies = [dependencies[named.place] for named in level.steps]
        self._indexes = {step.id: index for index, step in reversed(list(enumerate(self._steps)))}
        self._graph = Graph(
            {
                index: [self._indexes[name] for name in entry.needs if name in self._indexes]
                for index, entry in enumerate(self._dependencies)
            }
        )
        self._callers: defaultdict[str, int] = defaultdict(int)
        """For each tool, the mask of the steps that call it."""
        for index, step in enumerate(self._steps):
            for name in tools_called(step, tools):
                self._callers[name] |= 1 << index

    def check(self) -> None:
        self._check_cycles()
        for index in self._graph.order:
            self._check_requires(index)
            self._check_callbacks(index)
        if len(self._graph.order) == len(self._steps):
            self._warn_of_early_writes()
        self._warn_of_unconditional_writes()
        ordered = set(self._graph.order)
        for index, named in enumerate(self._level.steps):
            for level in named.levels:
                # What is upstream of a step in a cycle is not known, so any call may be.
                upstream = self._graph.upstream[index] if index in ordered else -1
                before = self._called_before | {
                    name for name, mask in self._callers.items() if mask & upstream
                }
                inner = OrderingChecker(level, self._all_dependencies, self._tools, self._diagnostics, before)
                inner.check()
                if level is named.block and named.step.fallback:
                    inner.warn_of_blocked_fallback(named.step.id)

    def _place(self, index: int, *keys: str | int) -> Place:
        return (*self._level.steps[index].place, *keys)

    def _check_cycles(self) -> None:
        for cycle in self._graph.cycles():
            names = [self._steps[index].id for index in (*cycle, cycle[0])]
            shown = names if len(names) <= 12 else [*names[:6], "…", *names[-3:]]
            place = self._dependencies[cycle[0]].needs[names[1]]
            message = (
                f"These steps wait for each other: {' needs '.join(shown)}. Remove one of the dependencies."
            )
            self._diagnostics.problem("CYCLE", place, message)

    def _check_callbacks(self, index: int) -> None:
        for name, place in self._dependencies[index].callbacks.items():
            if (
                name in self._indexes
                and (self._graph.upstream[index] | 1 << index) >> self._indexes[name] & 1
            ):
                message = (
                    f"This step waits for {name!r}, so it could not send the callback address while "
                    f"{name!r} waits. Give {name!r} after: [{self._steps[index].id}] instead."
                )
                self._diagnostics.problem("CYCLE", place, message)

    def _check_requires(self, index: int) -> None:
        step = self._steps[index]
        for key, name in named_tools(step):
            self._check_tool_requires(name, index, key)
        if fallback := tool_fallback(step, self._tools):
            with self._diagnostics.about_fallback(fallback, of=step.tool):
                self._check_tool_requires(fallback, index, ("tool",))

    def _check_tool_requires(self, name: str, index: int, key: Place) -> None:
        """Report each group in a tool's `requires` that no upstream step calls."""
        for group in self._tools[name].policy.requires if name in self._tools else ():
            providers = reduce(or_, (self._callers[tool] for tool in group), 0)
            if not providers & self._graph.upstream[index] and self._called_before.isdisjoint(group):
                self._report_unmet(index, key, name, group, providers)

    def _report_unmet(self, index: int, key: Place, name: str, group: Sequence[str], providers: int) -> None:
        if usable := providers & ~(self._graph.downstream[index] | 1 << index):
            advice = f"Add after: [{self._steps[next(self._graph.members(usable))].id}]."
        elif outer := self._outer_caller(group):
            advice = f"Add after: [{outer}]."
        else:
            advice = "Add a step that calls it, and put this one after that."
        message = f"Tool {name!r} requires an earlier call of {' or '.join(map(repr, group))}. {advice}"
        self._diagnostics.problem("UNMET_REQUIREMENT", self._place(index, *key), message)

    def _outer_caller(self, group: Sequence[str]) -> str | None:
        """Return a step that is visible from this list and outside it, and calls one of these tools."""
        for name, meaning in self._level.names.parents.items():
            if (
                meaning.step
                and not meaning.is_open
                and set(group) & set(tools_called(meaning.step, self._tools))
            ):
                return name
        return None

    def warn_of_blocked_fallback(self, block: str) -> None:
        """Warn of each irreversible write in a block that has a fallback, unless it is the last to run."""
        everything = (1 << len(self._steps)) - 1
        for index, step in enumerate(self._steps):
            others = everything & ~(self._graph.upstream[index] | 1 << index)
            if others and self._is_irreversible(step):
                other = self._steps[next(self._graph.members(others))].id
                message = (
                    f"Step {step.id!r} cannot be undone. If {other!r} then fails, the fallback of "
                    f"{block!r} does not run, because a write of the block is still in effect. Make it the "
                    "block's last step."
                )
                self._diagnostics.warn("UNUSABLE_FALLBACK", self._place(index), message)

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
                self._diagnostics.warn("EARLY_IRREVERSIBLE_WRITE", self._place(index), message)

    def _is_irreversible(self, step: Step) -> bool:
        return any(policy.writes and policy.undo is None for policy in self._policies(step))

    def _policies(self, step: Step) -> Iterator[Policy]:
        return (self._tools[name].policy for name in tools_called(step, self._tools) if name in self._tools)

    def _warn_of_unconditional_writes(self) -> None:
        """Warn of each write that still runs when a step in its `after` is skipped by its `when`."""
        for index, (step, dependencies) in enumerate(zip(self._steps, self._dependencies, strict=True)):
            spec = self._tools.get(step.tool or "")
            policies = self._policies(step) if step.steps else [spec.policy] if spec else []
            if step.when or not step.after or not any(policy.writes for policy in policies):
                continue
            after = set(step.after) - dependencies.skipped_without
            for other in (self._steps[need] for need in self._graph.needs[index]):
                if other.when and other.for_each is None and other.id in after:
                    message = (
                        f"The write {step.id!r} runs even when {other.id!r} is skipped by its when. "
                        "If it should not, give it the same when."
                    )
                    self._diagnostics.warn("UNCONDITIONAL_WRITE", self._place(index, "after"), message)


def _may_fail(step: Step) -> bool:
    if step.on_item_failure == "skip" and step.max_failures is None:
        return False
    is_constant = step.kind == "value" and is_literal(step.value)
    cannot_fail = step.kind == "wait" or is_constant or (step.fallback is not None and step.fallback.is_value)
    return not cannot_fail or bool(step.approval or step.assert_)
