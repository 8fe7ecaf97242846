"""Carrying out an `Evaluate`. The workflow does it for small values, and an activity for the rest."""

from collections.abc import Callable, Mapping
from typing import Any

from sagaplan.engine.commands import Evaluate, Evaluated
from sagaplan.engine.graph import Graph
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.expr.conditions import first_false
from sagaplan.plan.expr.references import ITEM, BadReference, describe, follow, references_in, resolve
from sagaplan.plan.jsondata import OverLimit, clean, encode, shorten
from sagaplan.plan.model import Step


class TooLarge(Exception):
    """The value is within the product's limits, but not within this evaluator's."""


def evaluate(
    command: Evaluate,
    graph: Graph,
    scope: Mapping[str, Any],
    *,
    open_value: Callable[[Value], Any],
    pack_value: Callable[[Any], Value],
    limit: int = limits.RESULT_BYTES,
) -> Evaluated:
    """`scope` holds the inputs and the results of `command.have`."""
    scope = dict(scope)
    if command.items is not None and command.index is not None:
        scope[ITEM] = open_value(command.items)[command.index]
    cleared = command.part == "fallback"
    try:
        if command.part == "result":
            return Evaluated(value=pack_value(_fill(graph.plan.result, scope, limit)))
        step = graph.steps[command.step]
        if command.own is not None:
            unmet = first_false(step.until, scope | {step.id: open_value(command.own)})
            return Evaluated(status="skipped", reason=shorten(unmet, 500)) if unmet else Evaluated()
        if command.part == "list":
            return _list(_fill(step.for_each, scope, limit), pack_value)
        if not cleared and (verdict := _conditions(step, scope)):
            return verdict
        cleared = True
        return Evaluated(value=pack_value(_fill(_template(step, command), scope, limit)), cleared=True)
    except SagaplanError as error:
        if isinstance(error, OverLimit) and limit < limits.RESULT_BYTES:
            raise TooLarge from None
        return Evaluated(status="failed", error=Failure.from_error(error), cleared=cleared)


def _conditions(step: Step, scope: Mapping[str, Any]) -> Evaluated | None:
    if unmet := first_false(step.when, scope):
        return Evaluated(status="skipped", reason=shorten(unmet, 500))
    if unmet := first_false(step.assert_, scope):
        return Evaluated(status="failed", error=Failure.of("PRECONDITION", f"The assertion {unmet}."))
    return None


def _list(items: Any, pack_value: Callable[[Any], Value]) -> Evaluated:
    if not isinstance(items, list):
        hint = " For its values, end the path with [*]." if isinstance(items, dict) else ""
        raise BadReference(f"for_each takes a list, and got {describe(items)}.{hint}")
    if len(items) > limits.CALLS:
        raise OverLimit(f"for_each got {len(items):,} items; the limit is {limits.CALLS:,}. Split the work.")
    return Evaluated(value=pack_value(items), count=len(items))


def _template(step: Step, command: Evaluate) -> Any:
    if command.part == "fallback" and not command.same_args and step.fallback:
        return step.fallback.args if step.fallback.tool else step.fallback.value
    if step.kind in ("ask", "task"):
        text = {"question": step.ask} if step.kind == "ask" else {"task": step.task}
        return text | {"returns": step.returns or {"type": "string"}}
    return step.args


def _fill(template: Any, scope: Mapping[str, Any], limit: int) -> Any:
    # Measured reference by reference, because a short plan can repeat a large value many times.
    room = limit
    for reference in references_in(template):
        room -= len(encode(follow(reference, scope), limit))
        if room < 0:
            raise OverLimit(f"The references add up to more than the limit of {limit:,} bytes.")
    filled = clean(resolve(template, scope))
    encode(filled, limit)
    return filled
