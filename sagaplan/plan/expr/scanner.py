"""Reads the words, symbols, numbers and quoted texts of an expression."""

import math
import re
from decimal import Decimal
from typing import NoReturn

from sagaplan.plan import limits
from sagaplan.plan.expr.errors import ExpressionSyntaxError
from sagaplan.plan.expr.plain import skip_space
from sagaplan.plan.expr.tree import NAME

WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
KEYWORDS = frozenset(["and", "or", "not", "in", "is", "if", "else", "for", "lambda"])
SUBTRACTION = "A name may contain -, so write a subtraction with spaces: a - b."

_TOKEN = re.compile(r"\w[\w-]*|\?\?|//|\*\*|&&|\|\||[=!<>]=|\$\{|.|", re.DOTALL)
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_EXPONENT = r"[eE][+-]?[0-9]{1,4}"
# Digits that run on into a name, or that have a field or an index after them, are a step's id.
NUMBER = re.compile(
    rf"(?:(?:{_DIGITS})?\.{_DIGITS}(?:{_EXPONENT})?|{_DIGITS}(?:{_EXPONENT})?(?!-))(?![\w.\[])"
)
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPES = dict(zip("\\\"'/bfnrt", "\\\"'/\b\f\n\r\t", strict=True))
_HINTS = {
    "&&": "Write and.",
    "&": "Write and.",
    "||": "Write or.",
    "|": "Write or. For a filter, call a function, as in len(x).",
    "!": "Write not.",
    "=": "To compare, write ==.",
    "?": "Write a if condition else b.",
    "**": "There is no ** operator.",
    "${": "Inside an expression, write a name without ${ and }.",
    "lambda": "A lambda can only follow key=.",
    "": "Close the expression with }, or write $${ for a literal ${.",
}


class Scanner:
    """A position in the text. `token` is the word or symbol there, and is empty at the end."""

    def __init__(self, text: str, start: int) -> None:
        self.text, self.start = text, start
        self.token = ""
        self.position = self.end = start
        self.move_to(start)

    def move_to(self, end: int) -> None:
        """Take everything before `end` as read."""
        self.end, self.position = end, skip_space(self.text, end)
        if self.position - self.start > limits.EXPRESSION_LENGTH:
            self.fail(
                f"the end (the limit on an expression is {limits.EXPRESSION_LENGTH:,} characters)",
                "Name its parts in value steps.",
            )
        found = _TOKEN.match(self.text, self.position)
        self.token = found.group() if found else ""

    def advance(self) -> str:
        token = self.token
        self.move_to(self.position + len(token))
        return token

    def take(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.fail(repr(token))

    def fail(self, expected: str, hint: str = "", position: int | None = None) -> NoReturn:
        hint = hint or (SUBTRACTION if self.text[self.end - 1] == "-" else _HINTS.get(self.token, ""))
        raise ExpressionSyntaxError(
            self.text, self.position if position is None else position, expected, hint
        )

    def following(self) -> str:
        """Return the token after this one."""
        found = _TOKEN.match(self.text, skip_space(self.text, self.position + len(self.token)))
        return found.group() if found else ""

    def name(self, what: str) -> str:
        if not NAME.match(self.token):
            self.fail(what)
        return self.advance()

    def number(self) -> int | float | Decimal | None:
        """Read a number, if there is one here. It is a Decimal only if a float would lose digits."""
        if not (found := NUMBER.match(self.text, self.position)):
            return None
        written = found.group().replace("_", "")
        if len(written) > 300 or not math.isfinite(nearest := float(written)):
            self.fail("a smaller number")
        self.move_to(found.end())
        if written.isdigit():
            return int(written)
        return nearest if Decimal(repr(nearest)) == Decimal(written) else Decimal(written)

    def quoted(self) -> str:
        if not (found := _QUOTED.match(self.text, self.position)):
            self.fail("a closing quote for the text that starts")
        value = _ESCAPE.sub(self._unescape, found.group()[1:-1])
        try:
            value = value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self.fail("text without half of a surrogate pair")
        self.move_to(found.end())
        return value

    def _unescape(self, found: re.Match[str]) -> str:
        if len(escape := found[1]) > 1:
            return chr(int(escape[1:], 16))
        if escape not in _ESCAPES:
            self.fail("a known escape in the text", "For a backslash, write two.")
        return _ESCAPES[escape]
