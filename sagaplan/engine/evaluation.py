"""Carrying out an `Evaluate`. The workflow does it for small values, and an activity for the rest."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, assert_never

from sagaplan.engine.commands import Evaluate, Evaluated
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.checked import AskStep, CheckedPlan, CheckedStep, TaskStep, ToolStep, WaitStep
from sagaplan.plan.expr.conditions import first_false
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import BadReference, describe, fill
from sagaplan.plan.expr.work import Work
from sagaplan.plan.jsondata import OverLimit, digest, shorten


class TooLarge(Exception):
    """The value is within the product's limits, but not within this evaluator's."""


def evaluate(
    command: Evaluate,
    plan: CheckedPlan,
    environment: Environment,
    *,
    open_value: Callable[[Value], Any],
    pack_value: Callable[[Any], Value],
    limit: int = limits.RESULT_BYTES,
) -> Evaluated:
    """`environment` holds the inputs and the results of `command.have`."""
    work = environment.work or Work(limits.INLINE_WORK if limit < limits.RESULT_BYTES else limits.WORK)
    environment = replace(environment, hints=command.comparisons, work=work)
    if command.items is not None and command.index is not None:
        environment = environment.with_item(open_value(command.items)[command.index])
    cleared = command.part == "fallback"
    try:
        if command.part == "result":
            return Evaluated(value=pack_value(fill(plan.written.result, environment, limit, partial=True)))
        step = plan.steps[command.step]
        if command.own is not None:
            assert isinstance(step, ToolStep) and step.polling
            environment = environment.with_variable(step.id, open_value(command.own))
            unmet = first_false(step.polling.until, environment)
            return Evaluated(status="skipped", reason=shorten(unmet, 500)) if unmet else Evaluated()
        if command.part == "list":
            items = fill(step.for_each, environment, limit)
            return _list(items, open_value(command.items) if command.items else [], pack_value)
        if not cleared and (verdict := _conditions(step, environment)):
            return verdict
        cleared = True
        return Evaluated(value=pack_value(fill(_template(step, command), environment, limit)), cleared=True)
    except SagaplanError as error:
        if isinstance(error, OverLimit) and limit < limits.RESULT_BYTES:
            raise TooLarge from None
        return Evaluated(status="failed", error=Failure.from_error(error), cleared=cleared)


def _conditions(step: CheckedStep, environment: Environment) -> Evaluated | None:
    if unmet := first_false(step.when, environment):
        return Evaluated(status="skipped", reason=shorten(unmet, 500))
    if unmet := first_false(step.assertions, environment):
        return Evaluated(status="failed", error=Failure.of("PRECONDITION", f"The assertion {unmet}."))
    return None


def _list(items: Any, unfinished: list[Any], pack_value: Callable[[Any], Value]) -> Evaluated:
    if not isinstance(items, list):
        hint = " For its values, end the path with [*]." if isinstance(items, dict) else ""
        raise BadReference(f"for_each takes a list, and got {describe(items)}.{hint}")
    if len(items) > limits.CALLS:
        raise OverLimit(f"for_each got {len(items):,} items; the limit is {limits.CALLS:,}. Split the work.")
    if unfinished and (lost := Counter(map(digest, unfinished)) - Counter(map(digest, items))):
        item = next(item for item in unfinished if digest(item) in lost)
        message = (
            f"The earlier run had yet to do the item {describe(item)}, and the list no longer has it. "
            "The item may name something that was compensated. Start a new run for what is left."
        )
        return Evaluated(status="failed", error=Failure.of("PRECONDITION", message))
    return Evaluated(value=pack_value(items), count=len(items))


def _template(step: CheckedStep, command: Evaluate) -> Any:
    """The part of the plan that becomes the call's arguments."""
    if command.part == "fallback" and not command.same_args and step.fallback:
        return step.fallback.args if step.fallback.tool else step.fallback.value
    match step:
        case ToolStep():
            return step.args
        case TaskStep():
            return {"task": step.task, "returns": step.returns}
        case AskStep():
            return {"question": step.question, "returns": step.returns}
        case WaitStep():
            return {}
        case _:
            assert_never(step)
