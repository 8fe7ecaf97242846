"""Limits the total length of a plan's expressions, because one workflow task parses them all."""

from collections.abc import Iterator

from sagaplan.plan import limits
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.references import Reference, references_in
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk_places
from sagaplan.plan.source import Place


def check_expression_size(plan: Plan, diagnostics: Diagnostics) -> None:
    """Check a plan that has no other problems. Plain references are cheap to read, and do not count."""
    length = 0
    for place, references in _references(plan):
        length += sum(len(reference.text) for reference in references if reference.expression)
        if length > limits.PLAN_EXPRESSIONS_LENGTH:
            message = (
                f"Here the plan's expressions pass the limit of {limits.PLAN_EXPRESSIONS_LENGTH:,} "
                "characters in all. Repeat a step with for_each, or name what is repeated in a value step."
            )
            diagnostics.problem("LIMIT", place, message)
            return


def _references(plan: Plan) -> Iterator[tuple[Place, list[Reference]]]:
    for place, step in walk_places(plan.steps):
        results = [step.result, step.fallback and step.fallback.result]
        yield place, [*step.references(), *references_in(results)]
    yield ("result",), list(references_in(plan.result))
