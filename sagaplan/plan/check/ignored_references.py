"""Finds the references that are never filled in, and the alternatives after `??` that are never reached."""

from collections.abc import Iterator
from typing import Any

from sagaplan.plan.expr import tree
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.environment import INPUTS, ITEM
from sagaplan.plan.expr.references import Constant, ExpressionSyntaxError, Reference, references_in
from sagaplan.plan.source import Place

Finding = tuple[Place, str]
"""A place inside the value that was searched, and the warning about it."""


def in_plain(value: Any) -> Iterator[Finding]:
    """Search a value in which no reference is filled in."""
    for place, text, _ in _texts(value):
        if name := _first_reference(text):
            yield place, f"{name} is not filled in here, and stays as it is. Write the value itself."


def in_filled(value: Any, step: str) -> Iterator[Finding]:
    """Search a value whose references are filled in."""
    for place, text, is_key in _texts(value):
        if not is_key:
            for reference in references_in(text):
                yield from ((place, message) for message in _in_reference(reference, step))
        elif name := _first_reference(text):
            yield place, f"{name} is not filled in, because it is in a key. Put it in a value."


def in_conditions(conditions: list[str], step: str) -> Iterator[Finding]:
    for index, text in enumerate(conditions):
        condition, place = parse_condition(text), (index,) if len(conditions) > 1 else ()
        for side in (condition.left, condition.right):
            if isinstance(side, Reference):
                yield from ((place, message) for message in _in_reference(side, step))
            elif isinstance(side, Constant):
                hint = "Compare with one reference, outside any quotes."
                yield from ((place, message) for message in _in_quotes(side.value, hint))


def _in_reference(reference: Reference, step: str) -> Iterator[str]:
    if reference.expression:
        yield from _in_expression(reference.expression, reference.text, step)
        return
    keys = [segment for path in reference.paths for segment in path.segments]
    yield from _in_quotes(keys, "A key must be written out.")
    if reference.default:
        yield from _in_quotes(reference.default.value, "After ??, write the path alone, without quotes.")
    for path in reference.paths if reference.default else reference.paths[:-1]:
        if path.root in (INPUTS, ITEM, step):
            hint = "Give the input a default." if path.root == INPUTS else "Remove the rest."
            yield (
                f"What follows {str(path)[:200]} ?? is never used: ?? only applies when a step has no "
                f"result, and not to null or a missing field. {hint}"
            )
            return


def _in_expression(expression: tree.Node, text: str, step: str) -> Iterator[str]:
    for node, bound, _ in tree.walk(expression):
        if isinstance(node, Constant | tree.Path | tree.Access):
            quoted = node.value if isinstance(node, Constant) else list(node.segments)
            yield from _in_quotes(quoted, "Write the name outside the quotes, and join texts with +.")
        for operand in node.operands[:-1] if isinstance(node, tree.FirstPresent) else ():
            if all({INPUTS, ITEM, step}.intersection(group) for group in tree.alternatives(operand, bound)):
                yield (
                    f"What follows {text[slice(*operand.span)][:200]} ?? is never used: ?? only applies "
                    "when a step has no result. For null, write a or b, and for a missing field, "
                    "a.get(name, b)."
                )
                break


def _in_quotes(value: Any, hint: str) -> Iterator[str]:
    for _, text, _ in _texts(value):
        if name := _first_reference(text):
            yield f"{name} is not filled in, because it is in quotes. {hint}"


def _texts(value: Any, place: Place = ()) -> Iterator[tuple[Place, str, bool]]:
    """Yield each text that may hold a reference, with its place and whether it is an object's key."""
    if isinstance(value, str) and "${" in value:
        yield place, value, False
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and "${" in key:
                yield (*place, key), key, True
            yield from _texts(inner, (*place, key))


def _first_reference(text: str) -> str | None:
    try:
        reference = next(references_in(text), None)
    except ExpressionSyntaxError:
        return None
    return (
        f"${{{(reference.text if reference.expression else str(reference.paths[0]))[:200]}}}"
        if reference
        else None
    )
