"""Warns of whatever a run would ignore in a plan that has no problems.

`KEYS` has a row for every key of every part of a plan. A key that a kind of step may not have at all is a
problem, which `rules` reports.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sagaplan.caching import cached_property
from sagaplan.plan import limits
from sagaplan.plan.check import ignored_keywords, ignored_references
from sagaplan.plan.check.ignored_references import Finding
from sagaplan.plan.check.rules import fallback_tools
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.durations import format_duration
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.expr.references import references_in
from sagaplan.plan.model import Fallback, Plan, Step, StepRetry
from sagaplan.plan.parts import Part, as_written, explicit_fields, walk, walk_places
from sagaplan.plan.policy import Policy, ToolSpec
from sagaplan.plan.source import Place


@dataclass(frozen=True)
class _Context:
    plan: Plan
    tools: Mapping[str, ToolSpec]
    step: Step
    """The step that the key is in. For the plan's own keys it is an empty one."""

    @cached_property
    def fallbacks(self) -> dict[str, Policy]:
        return {name: self.tools[name].policy for name in fallback_tools(self.step, self.tools)}


Rule = Callable[[Any, _Context], Iterator[Finding]]
"""Given a key's value, yields what is ignored in it."""


def _plain(value: Any, _: _Context) -> Iterator[Finding]:
    return ignored_references.in_plain(value)


def _filled(value: Any, context: _Context) -> Iterator[Finding]:
    return ignored_references.in_filled(value, context.step.id)


def _conditions(conditions: list[str], context: _Context) -> Iterator[Finding]:
    return ignored_references.in_conditions(conditions, context.step.id)


def _returns(schema: Any, _: _Context) -> Iterator[Finding]:
    return ignored_keywords.in_schema(schema, of_input=False)


def _input_schemas(inputs: dict[str, Any], _: _Context) -> Iterator[Finding]:
    for name, schema in inputs.items():
        for place, message in ignored_keywords.in_schema(schema, of_input=True):
            yield (name, *place), message


def _unread_inputs(inputs: dict[str, Any], context: _Context) -> Iterator[Finding]:
    plan = context.plan
    if not inputs or plan.on_failure == "replan" or any(step.reflect for step in plan.steps):
        return
    references = list(references_in(plan.result))
    for step in walk(as_written(plan).steps):
        references += [
            *step.references(),
            *references_in([step.result, step.fallback and step.fallback.result]),
        ]
    read = {path.segments[:1] for one in references for path in one.paths if path.root == INPUTS}
    if all(first and isinstance(first[0], str) for first in read):
        patterns = "".join(plan.matches).replace(" ", "")
        for name in inputs:
            if (name,) not in read and f"{{{name}}}" not in patterns:
                yield (name,), f"Nothing reads the input {name[:100]!r}. Refer to it, or remove it."


def _max_parallel(count: int, _: _Context) -> Iterator[Finding]:
    if count > limits.PARALLEL:
        yield (), f"At most {limits.PARALLEL} calls run at once, not {count:,}. Lower max_parallel."


def _timeout(_: Any, context: _Context) -> Iterator[Finding]:
    step = context.step
    if step.kind == "wait":
        yield (), "timeout does nothing on a wait. Remove it, or give the plan a timeout."
    elif step.kind == "value" and not context.fallbacks:
        yield (), "timeout does nothing on a value, which calls nothing. Remove it."
    elif step.timeout and (tightest := step.tightest_timeout) and tightest < step.timeout:
        yield (
            (),
            f"The playbook's own timeout of {format_duration(tightest)} is shorter, so this one has no "
            "effect. Remove timeout.",
        )


def _retry(retry: StepRetry | None, context: _Context) -> Iterator[Finding]:
    kind = context.step.kind
    if retry is None or kind == "tool":
        return
    if kind == "wait" or not context.fallbacks:
        yield (), f"retry does nothing on this {kind}, because only calls of a tool are retried. Remove it."
        return
    for name, policy in context.fallbacks.items():
        if retry.attempts > (most := policy.attempt_policy.attempts):
            yield (), f"Here retry applies only to {name!r}, which sets attempts to {most}. Remove retry."


def _approval(approval: bool | None, context: _Context) -> Iterator[Finding]:
    for name, policy in context.fallbacks.items():
        if approval is False and policy.gate:
            yield (), f"The fallback {name!r} still needs approval. Remove approval: false."


def _fallback(fallback: Fallback | None, context: _Context) -> Iterator[Finding]:
    step = context.step
    if fallback and step.kind == "wait":
        yield (), "A wait never falls back. Remove fallback."
    # An ask does fall back when a reference in it fails.
    elif (
        fallback
        and step.kind == "ask"
        and (step.timeout or not any(references_in([step.ask, step.returns, step.roles, step.by])))
    ):
        message = "A question that expires or is rejected fails, and does not fall back. Remove fallback."
        yield (), message


def _undoes_nothing(value: Any, context: _Context) -> Iterator[Finding]:
    called = (context.tools.get(inner.tool or "") for inner in walk(context.step.steps or ()))
    if (
        context.plan.on_failure == "continue"
        and value != "fail"
        and any(one and one.policy.writes for one in called)
    ):
        effect = "the item is left out half done" if value == "skip" else "the fallback does not run"
        message = (
            f"With on_failure: continue, a failed block is not compensated. If it has written, {effect}."
        )
        yield (), f"{message} To have it undone, remove on_failure."


def _needs_until(_: Any, context: _Context) -> Iterator[Finding]:
    # `rules` cannot see a key that is written with its default value.
    if not context.step.until:
        yield (
            (),
            "This key only applies to polling with until. Add until to a step with a tool, or remove the "
            "key.",
        )


def _needs_for_each(_: Any, context: _Context) -> Iterator[Finding]:
    if context.step.for_each is None:
        yield (), "This key only applies to for_each. Add for_each, or remove the key."


def _needs_repeat_while(_: Any, context: _Context) -> Iterator[Finding]:
    if not context.step.repeat_while:
        yield (), "This key only applies to repeat_while. Add repeat_while, or remove the key."


def _keep(_: Any, context: _Context) -> Iterator[Finding]:
    if context.step.kind != "block":
        yield (), "keep only applies to a block. Remove it."


def _every(every: float, context: _Context) -> Iterator[Finding]:
    if context.step.until and every > context.step.within:
        within = format_duration(context.step.within)
        yield (), f"every is longer than within, so the last poll comes after {within}. Raise within."


_ALWAYS_USED: tuple[Rule, ...] = ()

KEYS: dict[type[Part], dict[str, tuple[Rule, ...]]] = {
    Plan: {
        "version": _ALWAYS_USED,
        "goal": (_plain,),
        "reasoning": (_plain,),
        "inputs": (_plain, _input_schemas, _unread_inputs),
        "steps": _ALWAYS_USED,
        "result": (_filled,),
        "timeout": _ALWAYS_USED,
        "max_parallel": (_max_parallel,),
        "on_failure": _ALWAYS_USED,
        # Any plan may serve as a playbook, and in a pattern `${cost}` is a dollar sign and a slot.
        "matches": _ALWAYS_USED,
        "description": (_plain,),
    },
    Step: {
        "id": _ALWAYS_USED,
        "description": (_plain,),
        "tool": _ALWAYS_USED,
        "args": (_filled,),
        "until": (_conditions,),
        "every": (_needs_until, _every),
        "within": (_needs_until,),
        "task": (_filled,),
        "tools": _ALWAYS_USED,
        "returns": (_filled, _returns),
        "wait": _ALWAYS_USED,
        "ask": (_filled,),
        "roles": (_filled,),
        "by": (_filled,),
        "value": (_filled,),
        "receive": (_plain,),
        "steps": _ALWAYS_USED,
        "result": (_filled,),
        "keep": (_keep,),
        "playbook": _ALWAYS_USED,
        "inputs": (_filled,),
        "input_schemas": _ALWAYS_USED,
        "playbook_timeout": _ALWAYS_USED,
        "as": _ALWAYS_USED,
        "max_parallel": _ALWAYS_USED,
        "on_item_failure": (_needs_for_each, _undoes_nothing),
        "max_failures": _ALWAYS_USED,
        "repeat_while": (_conditions,),
        "max_rounds": (_needs_repeat_while,),
        "lock": (_filled,),
        "after": _ALWAYS_USED,
        "when": (_conditions,),
        "assert": (_conditions,),
        "for_each": (_filled,),
        "timeout": (_timeout,),
        "retry": (_retry,),
        "approval": (_approval,),
        "fallback": (_fallback, _undoes_nothing),
        "reflect": _ALWAYS_USED,
    },
    Fallback: {
        "tool": _ALWAYS_USED,
        "args": (_filled,),
        "value": (_filled,),
        "steps": _ALWAYS_USED,
        "result": (_filled,),
    },
    StepRetry: {"attempts": _ALWAYS_USED},
}


def warn_of_ignored(plan: Plan, tools: Mapping[str, ToolSpec], diagnostics: Diagnostics) -> None:
    _visit(plan, (), _Context(plan, tools, Step(id="")), diagnostics)
    for place, step in walk_places(plan.steps):
        _visit(step, place, _Context(plan, tools, step), diagnostics)


def _visit(part: Part, place: Place, context: _Context, diagnostics: Diagnostics) -> None:
    given = explicit_fields(part)
    rows = next(rows for model, rows in KEYS.items() if isinstance(part, model))
    for key, rules in rows.items():
        value = given[key] if key in given else getattr(part, key, None)
        if value is None or not (key in given or diagnostics.source.has((*place, key))):
            continue
        for rule in rules:
            for inner, message in rule(value, context):
                diagnostics.warn("IGNORED", (*place, key, *inner), message)
                if diagnostics.has_all_warnings:
                    return
        if isinstance(value, Part):
            _visit(value, (*place, key), context, diagnostics)
