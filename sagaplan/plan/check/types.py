"""Static types, which describe what a JSON Schema says about a value before the value exists.

A type that cannot be determined is `UNKNOWN`, which is compatible with every type.
"""

from collections.abc import Callable, Iterable
from typing import Any

from jsonschema.exceptions import ValidationError

from sagaplan.caching import cached_property
from sagaplan.plan import effort
from sagaplan.plan.expr.references import describe
from sagaplan.plan.patterns import TooIntricate, UnusablePattern, matches
from sagaplan.plan.policy import Schema
from sagaplan.plan.schemas import SchemaValidator

KINDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
NUMBERS = frozenset(["integer", "number"])

_MAX_OPTIONS = 64
"""A union with more options than this is treated as unknown."""
_MAX_DEPTH = 30
_PARTS_A_STEP = 50
_MODELLED_KEYWORDS = {
    "type",
    "properties",
    "required",
    "$ref",
    "$defs",
    "allOf",
    "anyOf",
    "title",
    "description",
    "default",
}
"""Keywords that a `Type` covers in full, so that a value need not also be validated against them."""
_EXTRA_FIELD_KEYWORDS = ("then", "else", "dependentSchemas", "dependencies", "unevaluatedProperties")


def kind_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object"}
    return names.get(type(value), "null")


def _get(schema: Schema, key: str, expected_type: type) -> Any:
    """Return a keyword's value, or an empty value if it is missing or is not of the expected type."""
    value = schema.get(key)
    return value if isinstance(value, expected_type) else expected_type()


class SchemaReader:
    """Converts the parts of one schema to types, and caches them."""

    def __init__(self, schema: Schema) -> None:
        self.validator = SchemaValidator(schema)
        self._types: dict[int, Type] = {}
        self._depth = 0

    def read(self, part: Any) -> "Type":
        if isinstance(part, Type):
            return part
        if not isinstance(part, dict) or self._depth == _MAX_DEPTH:
            return NOTHING if part is False else UNKNOWN
        if id(part) not in self._types:
            # A loop of references that comes back to this part finds UNKNOWN, which ends the recursion.
            self._types[id(part)] = UNKNOWN
            self._depth += 1
            self._types[id(part)] = self._combine(part)
            self._depth -= 1
        return self._types[id(part)]

    def _combine(self, part: Schema) -> "Type":
        types = [Type([Option(((part, self),))]), *map(self.read, _get(part, "allOf", list))]
        if "$ref" in part:
            types.append(self.read(self.validator.lookup(part["$ref"])))
        for key in ("anyOf", "oneOf"):
            if members := _get(part, key, list):
                types.append(union(map(self.read, members)))
        combined = intersection(types)
        return union([combined, NULL]) if part.get("nullable") is True else combined


class Option:
    """One member of a union. A value of this option satisfies all of the schemas in `parts`."""

    def __init__(self, parts: tuple[tuple[Schema, SchemaReader], ...] = ()) -> None:
        self.parts = parts
        self._inner_types: dict[str | int | None, Type | None] = {}

    @cached_property
    def values(self) -> list[Any] | None:
        """The only values allowed, if the schema lists them."""
        for part, _ in self.parts:
            if "const" in part or isinstance(part.get("enum"), list):
                return [part["const"]] if "const" in part else list(part["enum"])
        return None

    @cached_property
    def kinds(self) -> frozenset[str]:
        kinds = set(KINDS if self.values is None else map(kind_of, self.values))
        for part, _ in self.parts:
            named = [part["type"]] if isinstance(part.get("type"), str) else _get(part, "type", list)
            if named and all(isinstance(name, str) and name in KINDS for name in named):
                kinds &= {*named, *(NUMBERS if "number" in named else ())}
        return frozenset(kinds)

    @cached_property
    def required(self) -> dict[str, None]:
        names = (name for part, _ in self.parts for name in _get(part, "required", list))
        return dict.fromkeys(name for name in names if isinstance(name, str))

    @cached_property
    def names(self) -> dict[str, None]:
        """The declared fields."""
        return {
            name: None for part, _ in self.parts for name in _get(part, "properties", dict)
        } | self.required

    @cached_property
    def forbids_extra(self) -> bool:
        """Whether the schema explicitly forbids fields that it does not declare."""
        return any(part.get("additionalProperties") is False for part, _ in self.parts)

    @cached_property
    def allows_extra(self) -> bool:
        """Whether the schema explicitly allows fields that it does not declare."""
        return any(
            part.get(key, False) is not False
            for part, _ in self.parts
            for key in ("additionalProperties", "patternProperties", *_EXTRA_FIELD_KEYWORDS)
        )

    @cached_property
    def closed(self) -> bool:
        """Whether the declared fields are taken to be the only ones.

        An object that declares no fields is free-form, unless it forbids extra fields.
        """
        declares = any(_get(part, "properties", dict) for part, _ in self.parts)
        return not self.allows_extra and (declares or self.forbids_extra)

    @cached_property
    def fully_modelled(self) -> bool:
        """Whether the schemas use only keywords that a `Type` covers in full."""
        return all(part.keys() <= _MODELLED_KEYWORDS for part, _ in self.parts)

    def field(self, name: str) -> "Type | None":
        """Return the type of a field, or None if there can be no such field."""
        if not self.parts:
            return UNKNOWN
        if name not in self._inner_types:
            absent = self.closed and name not in self.names
            self._inner_types[name] = (
                None if absent else self._intersect_parts(lambda part: _field_schema(part, name))
            )
        return self._inner_types[name]

    def element(self, index: int | None) -> "Type | None":
        """Return the type of the element at an index, or of any element if the index is None."""
        index = None if index is None or index < 0 else min(index, self._prefix_length)
        if index not in self._inner_types:
            if index is None:
                elements = [self.element(position) for position in range(self._prefix_length + 1)]
                self._inner_types[None] = (
                    union(element for element in elements if element) if any(elements) else UNKNOWN
                )
            elif index >= self.max_items:
                self._inner_types[index] = None
            else:
                self._inner_types[index] = self._intersect_parts(lambda part: _element_schema(part, index))
        return self._inner_types[index]

    @cached_property
    def members(self) -> "Type":
        """The type of any field."""
        declared = [field for field in map(self.field, self.names) if field]
        if self.closed:
            return union(declared) if declared else UNKNOWN
        if any("patternProperties" in part for part, _ in self.parts):
            return UNKNOWN
        return union(
            [*declared, self._intersect_parts(lambda part: part.get("additionalProperties")) or UNKNOWN]
        )

    @cached_property
    def max_items(self) -> float:
        bounds = (part.get("maxItems") for part, _ in self.parts)
        return min((bound for bound in bounds if type(bound) is int), default=float("inf"))

    @cached_property
    def _prefix_length(self) -> int:
        lengths = (len(_get(part, key, list)) for part, _ in self.parts for key in ("prefixItems", "items"))
        return max(lengths, default=0)

    def _intersect_parts(self, pick: Callable[[Schema], Any]) -> "Type | None":
        """Intersect the subschemas that `pick` takes from each part. Return None if one allows nothing."""
        picked = [(pick(part), reader) for part, reader in self.parts]
        if any(inner is False for inner, _ in picked):
            return None
        return intersection(reader.read(inner) for inner, reader in picked)

    def errors(self, value: Any) -> list[ValidationError]:
        per_part = (reader.validator.errors(value, part) for part, reader in reversed(self.parts))
        return next((errors for errors in per_part if errors), [])


def _field_schema(part: Schema, name: str) -> Any:
    if name in _get(part, "properties", dict):
        return part["properties"][name]
    for pattern, inner in _get(part, "patternProperties", dict).items():
        try:
            if matches(pattern, name):
                return inner
        except (UnusablePattern, TooIntricate):
            return True
    return part.get("additionalProperties")


def _element_schema(part: Schema, index: int) -> Any:
    is_tuple_form = isinstance(part.get("items"), list)
    prefix = _get(part, "items" if is_tuple_form else "prefixItems", list)
    return prefix[index] if index < len(prefix) else part.get("additionalItems" if is_tuple_form else "items")


class Type:
    """A union of options."""

    def __init__(self, options: Iterable[Option]) -> None:
        self.options = [option for option in options if option.kinds]

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset(kind for option in self.options for kind in option.kinds)

    def having(self, kind: str) -> list[Option]:
        return [option for option in self.options if kind in option.kinds]

    def field(self, name: str) -> "Type | None":
        return _any_of([option.field(name) for option in self.having("object")])

    def element(self, index: int | None = None) -> "Type | None":
        return _any_of([option.element(index) for option in self.having("array")])

    def members(self) -> "Type | None":
        """Return the type of what `[*]` selects: any element of a list, or any field of an object."""
        return _any_of([self.element(), *(option.members for option in self.having("object"))])

    def names(self) -> dict[str, None]:
        objects = self.having("object")
        return (
            objects[0].names
            if len(objects) == 1
            else {name: None for option in objects for name in option.names}
        )

    def describe(self, depth: int = 2) -> str:
        if len(self.kinds) == len(KINDS):
            return "any value"
        if self.options and all(option.values for option in self.options):
            values = [value for option in self.options for value in option.values or ()]
            if len(values) > 1:
                return f"one of {format_values(values)}"
        kinds = self.kinds - {"integer"} if "number" in self.kinds else self.kinds
        words = {kind: word for kind, word in KINDS.items() if kind in kinds}
        if depth and (inner := self.element()) and len(inner.kinds) < len(KINDS):
            words["array"] = f"a list (each {inner.describe(depth - 1)})"
        return " or ".join(words.values()) or "nothing"


def format_values(values: list[Any]) -> str:
    return ", ".join(map(describe, values[:12])) + (", …" if len(values) > 12 else "")


def _any_of(types: list[Type | None]) -> Type | None:
    found = [member for member in types if member]
    return union(found) if found else None


def union(types: Iterable[Type]) -> Type:
    members = list(dict.fromkeys(types))
    if len(members) == 1:
        return members[0]
    options = dict.fromkeys(option for member in members for option in member.options)
    return UNKNOWN if len(options) > _MAX_OPTIONS else Type(options)


def intersection(types: Iterable[Type]) -> Type:
    result = UNKNOWN
    for member in types:
        if result is UNKNOWN or member is UNKNOWN:
            result = member if result is UNKNOWN else result
            continue
        if len(result.options) * len(member.options) > _MAX_OPTIONS:
            return UNKNOWN
        result = Type(_merge_options(left, right) for left in result.options for right in member.options)
    return result


def _merge_options(left: Option, right: Option) -> Option:
    if steps := (len(left.parts) + len(right.parts)) // _PARTS_A_STEP:
        effort.current().spend(steps)
    return Option(tuple({id(part[0]): part for part in (*left.parts, *right.parts)}.values()))


def of_schema(schema: Schema | None) -> Type:
    if not schema:
        return UNKNOWN
    reader = SchemaReader(schema)
    return reader.read(reader.validator.root)


def list_of(element: Type) -> Type:
    return of_schema({"type": "array", "items": element})


def object_of(fields: dict[str, Type]) -> Type:
    return of_schema({"type": "object", "properties": fields, "additionalProperties": False})


def of_value(value: Any, budget: int = 256) -> Type:
    """Return the type of a literal. The contents of a list or object larger than `budget` are unknown."""
    if not isinstance(value, dict | list):
        return of_schema({"const": value})
    if not 0 < len(value) <= budget:
        return of_schema({"type": kind_of(value)})
    if isinstance(value, list):
        return list_of(union(of_value(inner, budget // len(value)) for inner in value))
    fields = {name: of_value(inner, budget // len(value)) for name, inner in value.items()}
    return of_schema({"type": "object", "properties": fields, "required": list(value)})


UNKNOWN = Type([Option()])
NOTHING = Type([])
NULL = of_schema({"type": "null"})
TEXT = of_schema({"type": "string"})
