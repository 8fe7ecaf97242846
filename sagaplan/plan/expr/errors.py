"""The ways in which reading or evaluating an expression fails. Passing a limit is `jsondata.OverLimit`."""

from sagaplan.errors import BadInput, SagaplanError


class ExpressionSyntaxError(BadInput):
    code = "BAD_SYNTAX"

    def __init__(self, text: str, position: int, expected: str, hint: str = "") -> None:
        near = text[max(0, position - 30) : position + 30]
        super().__init__(f"Expected {expected} at character {position + 1} of {near!r}. {hint}".rstrip())
        self.position = position


class BadReference(SagaplanError):
    code = "BAD_REFERENCE"


class BadCondition(SagaplanError):
    code = "BAD_CONDITION"


class BadExpression(SagaplanError):
    code = "BAD_EXPRESSION"


class Undecidable(Exception):
    """The comparison has no answer. The message is the reason, or empty if the operator does not apply."""


class Inapplicable(Exception):
    """An operator or a function cannot take its values. The message is the reason."""


class Missing(Exception):
    """A field or an element does not exist. The message is the reason."""
