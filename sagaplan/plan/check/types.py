"""What a schema says of a value before there is one. What cannot be told is unknown, and fits anywhere."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from jsonschema.exceptions import ValidationError

from sagaplan.plan.expr.references import describe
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

_WIDEST = 64
"""A union with more members than this is unknown."""
_DEEPEST = 30
_MODELLED = {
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
_OPENING = ("then", "else", "dependentSchemas", "dependencies", "unevaluatedProperties")


def kind_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object"}
    return names.get(type(value), "null")


def _get(schema: Schema, key: str, form: type) -> Any:
    value = schema.get(key)
    return value if isinstance(value, form) else form()


class Reader:
    """Turns the parts of one schema into types, each once."""

    def __init__(self, schema: Schema) -> None:
        self.shape = SchemaValidator(schema)
        self._types: dict[int, Type] = {}
        self._depth = 0

    def read(self, part: Any) -> "Type":
        if isinstance(part, Type):
            return part
        if not isinstance(part, dict) or self._depth == _DEEPEST:
            return NOTHING if part is False else UNKNOWN
        if id(part) not in self._types:
            # What a loop of references finds when it comes back here.
            self._types[id(part)] = UNKNOWN
            self._depth += 1
            self._types[id(part)] = self._combine(part)
            self._depth -= 1
        return self._types[id(part)]

    def _combine(self, part: Schema) -> "Type":
        types = [Type([Option(((part, self),))]), *map(self.read, _get(part, "allOf", list))]
        if "$ref" in part:
            types.append(self.read(self.shape.lookup(part["$ref"])))
        for key in ("anyOf", "oneOf"):
            if members := _get(part, key, list):
                types.append(union(map(self.read, members)))
        combined = intersection(types)
        return union([combined, NULL]) if part.get("nullable") is True else combined


class Option:
    """One member of a union: schemas that all hold of the value."""

    def __init__(self, parts: tuple[tuple[Schema, Reader], ...] = ()) -> None:
        self.parts = parts
        self._inner: dict[str | int | None, Type | None] = {}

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
    def sealed(self) -> bool:
        """Whether the schema itself refuses fields that it does not declare."""
        return any(part.get("additionalProperties") is False for part, _ in self.parts)

    @cached_property
    def invites(self) -> bool:
        """Whether the schema says outright that there may be fields which it does not declare."""
        return any(
            part.get(key, False) is not False
            for part, _ in self.parts
            for key in ("additionalProperties", "patternProperties", *_OPENING)
        )

    @cached_property
    def closed(self) -> bool:
        """Whether the declared fields are all that there is. An object that declares none is free-form."""
        declares = any(_get(part, "properties", dict) for part, _ in self.parts)
        return not self.invites and (declares or self.sealed)

    @cached_property
    def modelled(self) -> bool:
        return all(part.keys() <= _MODELLED for part, _ in self.parts)

    def field(self, name: str) -> "Type | None":
        """The type of a field, or None if there can be no such field."""
        if not self.parts:
            return UNKNOWN
        if name not in self._inner:
            absent = self.closed and name not in self.names
            self._inner[name] = None if absent else self._each(lambda part: _field_schema(part, name))
        return self._inner[name]

    def element(self, index: int | None) -> "Type | None":
        """The type of the element at an index, or of any element."""
        index = None if index is None or index < 0 else min(index, self._prefix)
        if index not in self._inner:
            if index is None:
                each = [self.element(place) for place in range(self._prefix + 1)]
                self._inner[None] = union(one for one in each if one) if any(each) else UNKNOWN
            elif index >= self.longest:
                self._inner[index] = None
            else:
                self._inner[index] = self._each(lambda part: _element_schema(part, index))
        return self._inner[index]

    @cached_property
    def members(self) -> "Type":
        """The type of any field."""
        declared = [one for one in map(self.field, self.names) if one]
        if self.closed:
            return union(declared) if declared else UNKNOWN
        if any("patternProperties" in part for part, _ in self.parts):
            return UNKNOWN
        return union([*declared, self._each(lambda part: part.get("additionalProperties")) or UNKNOWN])

    @cached_property
    def longest(self) -> float:
        bounds = (part.get("maxItems") for part, _ in self.parts)
        return min((bound for bound in bounds if type(bound) is int), default=float("inf"))

    @cached_property
    def _prefix(self) -> int:
        lengths = (len(_get(part, key, list)) for part, _ in self.parts for key in ("prefixItems", "items"))
        return max(lengths, default=0)

    def _each(self, pick: Callable[[Schema], Any]) -> "Type | None":
        picked = [(pick(part), reader) for part, reader in self.parts]
        if any(inner is False for inner, _ in picked):
            return None
        return intersection(reader.read(inner) for inner, reader in picked)

    def errors(self, value: Any) -> list[ValidationError]:
        faults = (reader.shape.errors(value, part) for part, reader in reversed(self.parts))
        return next((errors for errors in faults if errors), [])


def _field_schema(part: Schema, name: str) -> Any:
    if name in _get(part, "properties", dict):
        return part["properties"][name]
    for pattern, inner in _get(part, "patternProperties", dict).items():
        try:
            if re.search(pattern, name):
                return inner
        except (re.error, OverflowError, RecursionError):
            return True
    return part.get("additionalProperties")


def _element_schema(part: Schema, index: int) -> Any:
    old = isinstance(part.get("items"), list)
    prefix = _get(part, "items" if old else "prefixItems", list)
    return prefix[index] if index < len(prefix) else part.get("additionalItems" if old else "items")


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
        return _any_of([self.element(), *(option.members for option in self.having("object"))])

    def names(self) -> dict[str, None]:
        objects = self.having("object")
        return (
            objects[0].names if len(objects) == 1 else {name: None for one in objects for name in one.names}
        )

    def describe(self, depth: int = 2) -> str:
        if len(self.kinds) == len(KINDS):
            return "any value"
        if self.options and all(option.values for option in self.options):
            values = [value for option in self.options for value in option.values or ()]
            if len(values) > 1:
                return f"one of {listed(values)}"
        kinds = self.kinds - {"integer"} if "number" in self.kinds else self.kinds
        words = {kind: word for kind, word in KINDS.items() if kind in kinds}
        if depth and (inner := self.element()) and len(inner.kinds) < len(KINDS):
            words["array"] = f"a list (each {inner.describe(depth - 1)})"
        return " or ".join(words.values()) or "nothing"


def listed(values: list[Any]) -> str:
    return ", ".join(map(describe, values[:12])) + (", …" if len(values) > 12 else "")


def _any_of(types: list[Type | None]) -> Type | None:
    found = [one for one in types if one]
    return union(found) if found else None


def union(types: Iterable[Type]) -> Type:
    members = list(dict.fromkeys(types))
    if len(members) == 1:
        return members[0]
    options = dict.fromkeys(option for one in members for option in one.options)
    return UNKNOWN if len(options) > _WIDEST else Type(options)


def intersection(types: Iterable[Type]) -> Type:
    result = UNKNOWN
    for one in types:
        if result is UNKNOWN or one is UNKNOWN:
            result = one if result is UNKNOWN else result
            continue
        if len(result.options) * len(one.options) > _WIDEST:
            return UNKNOWN
        result = Type(_both(left, right) for left in result.options for right in one.options)
    return result


def _both(left: Option, right: Option) -> Option:
    return Option(tuple({id(part[0]): part for part in (*left.parts, *right.parts)}.values()))


def of_schema(schema: Schema | None) -> Type:
    if not schema:
        return UNKNOWN
    reader = Reader(schema)
    return reader.read(reader.shape.root)


def list_of(element: Type) -> Type:
    return of_schema({"type": "array", "items": element})


def object_of(fields: dict[str, Type]) -> Type:
    return of_schema({"type": "object", "properties": fields, "additionalProperties": False})


def of_value(value: Any, room: int = 256) -> Type:
    """The type of a literal. Of a large one, only the outside."""
    if not isinstance(value, dict | list):
        return of_schema({"const": value})
    if not 0 < len(value) <= room:
        return of_schema({"type": kind_of(value)})
    if isinstance(value, list):
        return list_of(union(of_value(inner, room // len(value)) for inner in value))
    fields = {name: of_value(inner, room // len(value)) for name, inner in value.items()}
    return of_schema({"type": "object", "properties": fields, "required": list(value)})


UNKNOWN = Type([Option()])
NOTHING = Type([])
NULL = of_schema({"type": "null"})
TEXT = of_schema({"type": "string"})
