"""Checks which keys a step may have, and what the policies of its tools allow.

None of these rules depends on the values in the step.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sagaplan.plan.durations import format_duration
from sagaplan.plan.loader import ParsedPlan
from sagaplan.plan.model import Plan, Step
from sagaplan.plan.parts import COMPANIONS, COPIED_KEYS, KIND_KEYS, NEVER_WRITTEN, explicit_fields, walk
from sagaplan.plan.policy import Actor, ToolSpec
from sagaplan.plan.source import Place

_ALL = tuple(KIND_KEYS)
_ACTING = ("tool", "task", "wait", "ask", "steps", "playbook")
_KEY_KINDS = {
    "args": ("tool",),
    "until": ("tool",),
    "every": ("tool",),
    "within": ("tool",),
    "tools": ("task",),
    "returns": ("task", "ask", "receive"),
    "roles": ("ask",),
    "by": ("ask",),
    "result": ("steps",),
    "keep": ("steps", "playbook"),
    "inputs": ("playbook",),
    "repeat_while": ("tool", "steps", "playbook"),
    "approval": _ACTING,
    "lock": _ACTING,
}
"""The keys that only some kinds of step may have."""
_RIVALS = {
    "for_each": "Put a step with one of them in a block that has the other.",
    "until": "until waits for one result, and repeat_while collects every round's. Keep one.",
}
"""The keys that cannot go with `repeat_while`."""


def tool_fallback(step: Step, tools: Mapping[str, ToolSpec]) -> str | None:
    """Return the fallback that the step's tool declares.

    It is tried after the step's own fallback, so it is never reached if that one is a value.
    """
    spec = tools.get(step.tool or "")
    return spec.policy.fallback if spec and not (step.fallback and step.fallback.is_value) else None


def fallback_tools(step: Step, tools: Mapping[str, ToolSpec]) -> list[str]:
    """Return the step's fallback tools in the order in which they are tried."""
    names = (step.fallback and step.fallback.tool, tool_fallback(step, tools))
    return [name for name in names if isinstance(name, str) and name in tools]


def tools_called(step: Step, tools: Mapping[str, ToolSpec]) -> Iterator[str]:
    """Yield the tools and fallback tools of a step and of the steps inside it."""
    for one in walk([step]):
        yield from filter(None, (one.tool, *fallback_tools(one, tools)))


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

    def check(self, step: Step, place: Place) -> None:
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

    def _check_keys(self, step: Step, place: Place) -> None:
        # `playbooks` has dealt with any copied key that was written by hand.
        given = {
            key: value
            for key, value in explicit_fields(step).items()
            if not (step.playbook and key in COPIED_KEYS)
        }
        present = {
            *given,
            *(
                key
                for key in (*_ALL, "until", "for_each", "repeat_while", "on_item_failure")
                if (*place, key) in self.parsed.dropped
            ),
        }
        kinds = [kind for kind in _ALL if kind in present]
        if len(kinds) != 1:
            has = f"has {' and '.join(kinds)}" if kinds else "has none"
            self._problem(
                "BAD_STEP", place, f"A step needs exactly one of {_listed(_ALL, 'and')}. This {has}."
            )
            return
        kind = kinds[0]
        for key, value in given.items():
            if message := _why_misplaced(key, kind, present):
                self._problem("BAD_STEP", (*place, key), message)
            elif key in ("task", "ask", "receive") and not value.strip():
                self._problem("BAD_VALUE", (*place, key), f"{key} is empty. Say what is wanted.")
        if step.steps == [] and not step.playbook:
            self._problem("BAD_STEP", (*place, "steps"), "A block needs at least one step. Add one.")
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
        if (fallback := step.fallback) is None or {(*place, "tool"), (*place, "steps")} & self.parsed.dropped:
            return
        forms = {"a tool": fallback.tool, "steps": fallback.steps, "a value": fallback.value}
        given = [form for form, value in forms.items() if value is not None]
        if len(given) > 1:
            self._problem("BAD_STEP", place, f"A fallback is {given[0]} or {given[1]}, not both. Keep one.")
        elif fallback.tool is None and fallback.args is not None:
            self._problem("BAD_STEP", place, "A fallback with args needs a tool. Name it.")
        elif fallback.steps is None and fallback.result is not None:
            self._problem(
                "BAD_STEP", place, "A fallback with result needs steps. For a value alone, write value."
            )
        elif fallback.steps == []:
            self._problem("BAD_STEP", (*place, "steps"), "A fallback needs at least one step. Add one.")
        elif fallback.is_value and spec and spec.policy.writes:
            message = f"{spec.name!r} is a write, and a value would say that it happened when it did not."
            self._problem("BAD_STEP", place, f"{message} Fall back on another tool, or remove fallback.")
        elif fallback.is_value and (write := next(self._writes_in(step.steps or []), None)):
            message = f"{write!r} in this block is a write, and a value would say that it had happened."
            self._problem(
                "BAD_STEP", place, f"{message} Fall back on a tool or on steps, or remove fallback."
            )

    def _writes_in(self, steps: list[Step]) -> Iterator[str]:
        called = (name for step in steps for name in tools_called(step, self.tools))
        return (name for name in called if name in self.tools and self.tools[name].policy.writes)


def _listed(words: tuple[str, ...], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _why_misplaced(key: str, kind: str, present: set[str]) -> str | None:
    """Return why a step of this kind, which has the keys in `present`, cannot have this key."""
    if key in NEVER_WRITTEN:
        return f"A step has no key {key!r}. Remove it."
    if kind not in (kinds := _KEY_KINDS.get(key, _ALL)):
        advice = {("args", "playbook"): "Write inputs.", ("inputs", "tool"): "Write args."}.get(
            (key, kind), "Remove it."
        )
        return f"{key} belongs to a step with {_listed(kinds, 'or')}, and this one has {kind}. {advice}"
    if key in ("every", "within") and "until" not in present:
        return f"{key} only applies to polling with until. Add until, or remove {key}."
    if (companion := COMPANIONS.get(key, key)) not in present:
        return f"{key} only applies to {companion}. Add {companion}, or remove {key}."
    if key == "max_failures" and "on_item_failure" not in present:
        return "max_failures counts the items that are left out. Add on_item_failure: skip, or remove it."
    if key == "repeat_while" and (rival := next((one for one in _RIVALS if one in present), None)):
        return f"A step cannot have both {rival} and repeat_while. {_RIVALS[rival]}"
    return None


def _why_not_plain_read(spec: ToolSpec) -> str | None:
    """Return why the tool is not a read that runs without approval, or None if it is one."""
    return "is a write" if spec.policy.writes else "needs approval" if spec.policy.gate else None
