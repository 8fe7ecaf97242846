"""What the functions and operators of an expression take and give, as static types."""

from collections.abc import Callable
from dataclasses import dataclass

from sagaplan.plan.check import types
from sagaplan.plan.check.shapes import reads_of
from sagaplan.plan.check.types import NOTHING, NUMBERS, TEXT, UNKNOWN, Type, list_of, of_schema, union
from sagaplan.plan.expr.values import DECIMAL, TIME

BOOLEAN = of_schema({"type": "boolean"})
INTEGER = of_schema({"type": "integer"})
NUMBER = of_schema({"type": "number"})
EXACT = of_schema({"type": "number", "format": "decimal"})
DATE = of_schema({"type": "string", "format": "date"})
DATE_TIME = of_schema({"type": "string", "format": "date-time"})
FAILURES = list_of(
    types.object_of(
        {
            "index": INTEGER,
            "item": UNKNOWN,
            "error": types.object_of({"code": TEXT, "message": TEXT, "step": TEXT}),
        }
    )
)

_MAX_POSITIONS = 32


def declares(given: Type, read: str) -> bool:
    return any(read in reads_of(option) for option in given.options)


@dataclass(frozen=True)
class Need:
    """What an operand must be."""

    noun: str
    kinds: frozenset[str]

    def is_met_by(self, given: Type) -> bool:
        """Return whether some value of the type may do. A declared decimal counts as a number."""
        is_decimal = "number" in self.kinds and declares(given, DECIMAL)
        return not given.options or bool(given.kinds & self.kinds) or is_decimal

    def hint(self, given: Type) -> str:
        if self is A_NUMBER and declares(given, TIME):
            return " For times, use add_time, days_between or seconds_between."
        if self is A_NUMBER and "boolean" in given.kinds:
            return " To count, write 1 if condition else 0."
        if self is A_NUMBER and "string" in given.kinds:
            return " To read text as a number, use number(...)."
        return " Convert it to text with str(...)." if self is A_TEXT and given.kinds & NUMBERS else ""


ANY = Need("any value", frozenset(types.KINDS))
A_NUMBER = Need("a number", NUMBERS)
A_TEXT = Need("text", frozenset(["string"]))
A_TIME = Need("a date or a time", frozenset(["string"]))
AN_OBJECT = Need("an object", frozenset(["object"]))
A_SERIES = Need("a list", frozenset(["array", "object", "string"]))
A_SEQUENCE = Need("a list or text", frozenset(["array", "string"]))
A_KEY = Need("text or a whole number", NUMBERS | {"string"})
A_NUMERAL = Need("a number or text", NUMBERS | {"string"})
A_SCALAR = Need("a number or text", NUMBERS | {"string", "boolean"})
ORDERED = Need("a number, text or a list", NUMBERS | {"string", "boolean", "array"})
_OPTIONAL_TEXT = Need("text", frozenset(["string", "null"]))
OPTIONAL_NUMBER = Need("a number", NUMBERS | {"null"})


def row_of(elements: list[Type]) -> Type:
    """Return the type of a list whose elements are known by position."""
    if not 0 < len(elements) <= _MAX_POSITIONS:
        return list_of(union(elements) if elements else NOTHING)
    return of_schema({"type": "array", "prefixItems": elements, "items": False, "maxItems": len(elements)})


def element_of(given: Type) -> Type:
    """Return the type of what a `for` takes from a value."""
    found = [element for element in [given.element()] if element]
    found += [TEXT] if given.kinds & {"object", "string"} else []
    return union(found) if found else UNKNOWN


def number_from(*operands: Type) -> Type:
    if any(declares(operand, DECIMAL) for operand in operands):
        return EXACT
    return NUMBER if any("number" in operand.kinds for operand in operands) else INTEGER


def sum_of(left: Type, right: Type) -> Type | None:
    """Return the type of `left + right`, or None if the two cannot be added or joined."""
    if not left.options or not right.options:
        return UNKNOWN
    found = [number_from(left, right)] if A_NUMBER.is_met_by(left) and A_NUMBER.is_met_by(right) else []
    if "string" in left.kinds & right.kinds and not (_only_declared(left) and _only_declared(right)):
        found.append(TEXT)
        # Text that is not declared may hold a number, which is then added to a decimal.
        found += [EXACT] if declares(left, DECIMAL) or declares(right, DECIMAL) else []
    if (one := left.element()) and (other := right.element()):
        found.append(list_of(union([one, other])))
    return union(found) if found else None


def _only_declared(given: Type) -> bool:
    return all(map(reads_of, given.having("string")))


def _same_elements(given: list[Type], _: Type) -> Type:
    return list_of(element_of(given[0]))


def _one_of(given: list[Type], _: Type) -> Type:
    return element_of(given[0]) if len(given) == 1 else union(given)


def _sum(given: list[Type], _: Type) -> Type:
    return sum_of(given[1] if given[1:] else INTEGER, element_of(given[0])) or UNKNOWN


def _flatten(given: list[Type], _: Type) -> Type:
    outer = element_of(given[0])
    others = Type(option for option in outer.options if option.kinds != {"array"})
    return list_of(union([others, outer.element() or NOTHING]))


def _group_by(given: list[Type], key: Type) -> Type:
    return list_of(types.object_of({"key": key, "items": _same_elements(given, key)}))


def _values_of(given: Type) -> Type:
    return Type(given.having("object")).members() or UNKNOWN


@dataclass(frozen=True)
class Signature:
    takes: tuple[Need, ...]
    """What each positional argument must be, starting with a method's receiver. The last one repeats."""
    gives: Type | Callable[[list[Type], Type], Type]
    """The result, or how to find it from the types of the arguments and of what `key` gives."""


SIGNATURES = {
    "len": Signature((A_SERIES,), INTEGER),
    "sum": Signature((A_SERIES, ANY), _sum),
    "min": Signature((ANY,), _one_of),
    "max": Signature((ANY,), _one_of),
    "sorted": Signature((A_SERIES,), _same_elements),
    "reversed": Signature((A_SERIES,), _same_elements),
    "any": Signature((A_SERIES,), BOOLEAN),
    "all": Signature((A_SERIES,), BOOLEAN),
    "abs": Signature((A_NUMBER,), lambda given, _: number_from(given[0])),
    "round": Signature(
        (A_NUMBER, OPTIONAL_NUMBER), lambda given, _: number_from(given[0]) if given[1:] else INTEGER
    ),
    "range": Signature((A_NUMBER,), list_of(INTEGER)),
    "zip": Signature((A_SERIES,), lambda given, _: list_of(row_of(list(map(element_of, given))))),
    "enumerate": Signature(
        (A_SERIES, A_NUMBER), lambda given, _: list_of(row_of([INTEGER, element_of(given[0])]))
    ),
    "list": Signature((A_SERIES,), _same_elements),
    "str": Signature((ANY,), TEXT),
    "int": Signature((A_SCALAR,), INTEGER),
    "float": Signature((A_SCALAR,), NUMBER),
    "number": Signature((A_NUMERAL,), EXACT),
    "unique": Signature((A_SERIES,), _same_elements),
    "flatten": Signature((A_SERIES,), _flatten),
    "chunks": Signature((A_SERIES, A_NUMBER), lambda given, key: list_of(_same_elements(given, key))),
    "group_by": Signature((A_SERIES,), _group_by),
    "now": Signature((), DATE_TIME),
    "today": Signature((), DATE),
    "add_time": Signature((A_TIME, A_NUMERAL), DATE_TIME),
    "days_between": Signature((A_TIME,), NUMBER),
    "seconds_between": Signature((A_TIME,), NUMBER),
    ".lower": Signature((A_TEXT,), TEXT),
    ".upper": Signature((A_TEXT,), TEXT),
    ".strip": Signature((A_TEXT, _OPTIONAL_TEXT), TEXT),
    ".startswith": Signature((A_TEXT, A_SEQUENCE), BOOLEAN),
    ".endswith": Signature((A_TEXT, A_SEQUENCE), BOOLEAN),
    ".split": Signature((A_TEXT, _OPTIONAL_TEXT, A_NUMBER), list_of(TEXT)),
    ".replace": Signature((A_TEXT, A_TEXT, A_TEXT, A_NUMBER), TEXT),
    ".join": Signature((A_TEXT, A_SERIES), TEXT),
    ".get": Signature((AN_OBJECT, ANY), lambda given, _: _values_of(given[0])),
    ".keys": Signature((AN_OBJECT,), list_of(TEXT)),
    ".values": Signature((AN_OBJECT,), lambda given, _: list_of(_values_of(given[0]))),
    ".items": Signature((AN_OBJECT,), lambda given, _: list_of(row_of([TEXT, _values_of(given[0])]))),
}
