"""Checks which keys a step may have, and what the policies of its tools allow.

None of these rules depends on the values in the step.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sagaplan.plan import limits
from sagaplan.plan.durations import format_duration
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import NAME
from sagaplan.plan.loader import ParsedPlan
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import explicit_fields
from sagaplan.plan.policy import Actor, ToolSpec
from sagaplan.plan.source import Place

_KINDS = ("tool", "task", "wait", "ask")
_KEY_KINDS = {
    "args": ("tool",),
    "until": ("tool",),
    "every": ("tool",),
    "within": ("tool",),
    "tools": ("task",),
    "returns": ("task", "ask"),
    "roles": ("ask",),
}
"""The keys that only some kinds of step may have."""


def tool_fallback(step: Step, tools: Mapping[str, ToolSpec]) -> str | None:
    """Return the fallback that the step's tool declares.

    It is tried after the step's own fallback, so it is never reached if that one is a value.
    """
    spec = tools.get(step.tool or "")
    return spec.policy.fallback if spec and (step.fallback is None or step.fallback.tool) else None


def fallback_tools(step: Step, tools: Mapping[str, ToolSpec]) -> list[str]:
    """Return the step's fallback tools in the order in which they are tried."""
    names = (step.fallback and step.fallback.tool, tool_fallback(step, tools))
    return [name for name in names if isinstance(name, str) and name in tools]


def named_tools(step: Step) -> Iterator[tuple[Place, str]]:
    """Yield each tool that a step names, with the place in the step that names it."""
    if step.tool is not None:
        yield ("tool",), step.tool
    if step.fallback and step.fallback.tool is not None:
        yield ("fallback", "tool"), step.fallback.tool
    for index, name in enumerate(step.tools):
        yield ("tools", index), name


@dataclass
class RuleChecker:
    parsed: ParsedPlan[Plan]
    tools: Mapping[str, ToolSpec]
    actor: Actor | None
    review: bool

    def check(self, step: Step, place: Place) -> None:
        self._check_id(step, (*place, "id"))
        self._check_keys(step, place)
        for key, name in named_tools(step):
            self._check_tool_use(name, (*place, *key))
        if fallback := tool_fallback(step, self.tools):
            with self.parsed.diagnostics.about_fallback(fallback, of=step.tool):
                self._check_tool_use(fallback, (*place, "tool"))
        if spec := self.tools.get(step.tool or ""):
            self._check_policy(step, spec, place)
        self._check_fallback(step, spec, (*place, "fallback"))

    def _problem(self, code: str, place: Place, message: str) -> None:
        self.parsed.diagnostics.problem(code, place, message)

    def _check_id(self, step: Step, place: Place) -> None:
        if place in self.parsed.dropped:
            return
        if step.id in (INPUTS, ITEM) or (self.review and step.id == "plan"):
            self._problem("BAD_ID", place, f"The id {step.id!r} is reserved. Choose another.")
        elif not NAME.fullmatch(step.id) or len(step.id) > limits.ID_LENGTH:
            message = f"Use up to {limits.ID_LENGTH} letters, digits, _ and -, with no spaces."
            self._problem("BAD_ID", place, f"{step.id[:120]!r} cannot be an id. {message}")

    def _check_keys(self, step: Step, place: Place) -> None:
        given = explicit_fields(step)
        kinds = [kind for kind in _KINDS if kind in given or (*place, kind) in self.parsed.dropped]
        if len(kinds) != 1:
            has = f"has {' and '.join(kinds)}" if kinds else "has none"
            self._problem(
                "BAD_STEP", place, f"A step needs exactly one of tool, task, wait and ask. This {has}."
            )
            return
        kind = kinds[0]
        for key in given:
            if kind not in _KEY_KINDS.get(key, _KINDS):
                message = (
                    f"{key} belongs to a step with {' or '.join(_KEY_KINDS[key])}, and this one has {kind}."
                )
                self._problem("BAD_STEP", (*place, key), f"{message} Remove it.")
            elif (
                key in ("every", "within") and not step.until and (*place, "until") not in self.parsed.dropped
            ):
                self._problem(
                    "BAD_STEP", (*place, key), f"{key} only paces until. Add until, or remove {key}."
                )
            elif key in ("task", "ask") and not given[key].strip():
                self._problem("BAD_VALUE", (*place, key), f"{key} is empty. Say what is wanted.")
        if kind == "ask" and step.approval:
            message = "An ask already waits for a person. Remove approval, and use roles to say who answers."
            self._problem("BAD_STEP", (*place, "approval"), message)

    def _check_tool_use(self, name: str, place: Place) -> None:
        if (spec := self.tools.get(name)) is None:
            hint = self.parsed.diagnostics.hint(name, self.tools, "tools")
            self._problem("UNKNOWN_TOOL", place, f"No tool is named {name[:130]!r}.{hint}")
            return
        if self.actor and not self.actor.may_use(spec.policy):
            roles = " or ".join(spec.policy.roles)
            message = f"Tool {name!r} needs the role {roles}, which {self.actor.name} does not have."
            self._problem("FORBIDDEN", place, message)
        if place[-2] == "tools" and (what := _why_not_plain_read(spec)):
            message = f"A task may use only reads that need no approval, and {name!r} {what}."
            self._problem("BAD_STEP", place, f"{message} Call it in a step of its own.")

    def _check_policy(self, step: Step, spec: ToolSpec, place: Place) -> None:
        attempt_policy = spec.policy.attempt_policy
        loosened = {}
        if step.timeout is not None and step.timeout > attempt_policy.timeout:
            loosened["timeout"] = (
                f"allows {format_duration(attempt_policy.timeout)} for an attempt, "
                f"not {format_duration(step.timeout)}"
            )
        if step.retry and step.retry.attempts > attempt_policy.attempts:
            loosened["retry"] = f"sets attempts to {attempt_policy.attempts}, not {step.retry.attempts}"
        if step.approval is False and spec.policy.gate:
            loosened["approval"] = "needs approval"
        for key, what in loosened.items():
            message = f"Tool {spec.name!r} {what}. A plan can only tighten a policy, so remove {key}."
            self._problem("LOOSENED_POLICY", (*place, key), message)
        if step.until and (why := _why_not_plain_read(spec) or (step.approval and "has approval: true here")):
            message = f"Only a read that needs no approval can be polled, and {spec.name!r} {why}."
            self._problem("BAD_STEP", (*place, "until"), f"{message} Poll a read in a later step.")

    def _check_fallback(self, step: Step, spec: ToolSpec | None, place: Place) -> None:
        if (fallback := step.fallback) is None or (*place, "tool") in self.parsed.dropped:
            return
        if fallback.tool is not None and fallback.value is not None:
            self._problem("BAD_STEP", place, "A fallback is a tool or a value, not both. Keep one.")
        elif fallback.tool is None and fallback.args is not None:
            self._problem("BAD_STEP", place, "A fallback with args needs a tool. Name it.")
        elif fallback.tool is None and spec and spec.policy.writes:
            message = f"{spec.name!r} is a write, and a value would say that it happened when it did not."
            self._problem("BAD_STEP", place, f"{message} Fall back on another tool, or remove fallback.")


def _why_not_plain_read(spec: ToolSpec) -> str | None:
    """Return why the tool is not a read that runs without approval, or None if it is one."""
    return "is a write" if spec.policy.writes else "needs approval" if spec.policy.gate else None
