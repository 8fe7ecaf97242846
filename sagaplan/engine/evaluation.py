"""Carrying out an `Evaluate`. The workflow does it for small values, and an activity for the rest."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, assert_never

from sagaplan.engine.commands import Evaluate, Evaluated
from sagaplan.engine.ids import CallPath
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.checked import (
    AskStep,
    BlockStep,
    Body,
    CheckedPlan,
    CheckedStep,
    ReceiveStep,
    TaskStep,
    ToolStep,
    ValueStep,
    WaitStep,
)
from sagaplan.plan.expr.conditions import first_false
from sagaplan.plan.expr.environment import INPUTS, ITEM, Environment
from sagaplan.plan.expr.references import BadReference, describe, fill
from sagaplan.plan.expr.work import Work
from sagaplan.plan.jsondata import OverLimit, clean, digest, encode, shorten
from sagaplan.plan.model import Plan
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.sealed import has_sealed, misused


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
    """`environment` holds the inputs, the results of `command.reads`, and its failures and callbacks."""
    work = environment.work or Work(limits.INLINE_WORK if limit < limits.RESULT_BYTES else limits.WORK)
    cleared = command.part == "fallback"
    try:
        environment = replace(with_variables(command, plan, environment, open_value), work=work)
        if command.part == "result":
            return Evaluated(value=pack_value(_result(command, plan, environment, limit)))
        step = plan.step_at(command.names)
        if command.part in ("until", "repeat"):
            conditions = step.repeat_while if command.part == "repeat" else step.written.until
            unmet = first_false(conditions, environment)
            return Evaluated(status="skipped", reason=shorten(unmet, 500)) if unmet else Evaluated()
        if command.part == "list":
            items = fill(step.for_each, environment, limit)
            return _list(items, open_value(command.items) if command.items else [], pack_value)
        if not cleared and (verdict := _conditions(step, environment)):
            return verdict
        names = [] if step.lock is None else lock_names(fill(step.lock, environment, limit))
        cleared = True
        arguments = _arguments(step, command, environment, limit)
        return Evaluated(value=pack_value(arguments), cleared=True, locks=names)
    except SagaplanError as error:
        if isinstance(error, OverLimit) and limit < limits.RESULT_BYTES:
            raise TooLarge from None
        return Evaluated(status="failed", error=Failure.from_error(error), cleared=cleared)


def with_variables(
    command: Evaluate, plan: CheckedPlan, environment: Environment, open_value: Callable[[Value], Any]
) -> Environment:
    """Add to the environment what the command itself carries: its variables, its hints and the time."""
    given = ((name, open_value(value), key) for name, (value, key) in command.variables.items())
    # In a loop's first round there is no `previous`, which is not the same as null.
    variables = {name: arguments[key] for name, arguments, key in given if key in arguments}
    if command.items is not None and command.index is not None:
        item = open_value(command.items)[command.index]
        variables |= dict.fromkeys(plan.step_at(command.names).variables, item)
    if command.own is not None:
        variables[command.step] = open_value(command.own)
    now, timezone = command.clock or (environment.now, environment.timezone)
    inputs = variables.pop(INPUTS, environment.inputs)
    return replace(
        environment, inputs=inputs, variables=variables, now=now, timezone=timezone, hints=command.comparisons
    )


def _result(command: Evaluate, plan: CheckedPlan, environment: Environment, limit: int) -> Any:
    if command.scope is None:
        return fill(plan.result, environment, limit, partial=True)
    step = plan.step_at(command.names)
    body = step.bodies[-1 if command.scope == CallPath.parse(command.call).scope_id(fallback=True) else 0]
    if body.result is not None:
        return fill(body.result, environment, limit, partial=True)
    return _within_limit({name: environment[name] for name in command.results}, limit)


def _within_limit(value: Any, limit: int) -> Any:
    encode(value := clean(value), limit)
    return value


def lock_names(given: Any) -> list[str]:
    """The names in a step's `lock`, once its references are filled in."""
    listed = given if isinstance(given, list) else [given]
    names = [name for one in listed for name in (one if isinstance(one, list) else [one])]
    if has_sealed(names):
        raise misused("a lock's name")
    for name in names:
        if not isinstance(name, str | int) or isinstance(name, bool) or name == "":
            raise BadReference(f"A lock's name is text, such as host:web-1, and not {describe(name)}.")
    unique = sorted(set(map(str, names)))
    if len(unique) > limits.LOCK_NAMES or len("".join(unique).encode()) > limits.LOCK_BYTES:
        message = f"A step may lock {limits.LOCK_NAMES} names of {limits.LOCK_BYTES:,} bytes in all."
        raise SagaplanError(f"{message} Lock fewer at a time.", code="LIMIT")
    return unique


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


def _arguments(step: CheckedStep, command: Evaluate, environment: Environment, limit: int) -> Any:
    """What a node is given. For a value, that is also its result."""
    if command.part == "fallback" and not command.same_args and (fallback := step.fallback):
        if step.fallback_body:
            return _block_variables(step, step.fallback_body, environment, limit)
        return fill(fallback.args if fallback.tool else fallback.value, environment, limit)
    match step:
        case ToolStep():
            return fill(step.args, environment, limit)
        case TaskStep():
            return fill({"task": step.task, "returns": step.returns}, environment, limit)
        case AskStep():
            return fill({"question": step.question, "returns": step.returns} | step.named, environment, limit)
        case WaitStep():
            return {}
        case ValueStep():
            return fill(step.value, environment, limit)
        case ReceiveStep():
            return _within_limit({"receive": step.subject, "returns": step.returns}, limit)
        case BlockStep() if step.body.closed:
            return _playbook_inputs(step, environment, limit)
        case BlockStep():
            return _block_variables(step, step.body, environment, limit)
        case _:
            assert_never(step)


def _block_variables(step: CheckedStep, body: Body, environment: Environment, limit: int) -> Any:
    """A block's item is always among its arguments, since it tells a reader which item the block is."""
    names = (name for name in step.variables.values() if name == ITEM or body.reads(name))
    return _within_limit({name: environment[name] for name in names if name in environment}, limit)


def _playbook_inputs(step: BlockStep, environment: Environment, limit: int) -> Any:
    if step.written.input_schemas and limit < limits.RESULT_BYTES:
        # Applying a schema may take long, which a workflow task must not.
        raise TooLarge
    declared = Plan(inputs=step.written.input_schemas, steps=[])
    try:
        return {INPUTS: bind_inputs(declared, fill(step.written.inputs, environment, limit))}
    except InvalidPlan as error:
        message = (
            f"The playbook {step.written.playbook!r} cannot take these inputs. {error.problems[0].message}"
        )
        raise SagaplanError(message, code="INVALID_ARGUMENTS") from None
