"""Converts OpenAPI's schemas into plain JSON Schemas, each of which has the definitions that it uses.

Only well-formed keywords are copied, so what comes out is valid whatever the document holds.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, Literal

from sagaplan.caching import cached_property
from sagaplan.connectors.http_bodies import FILE_SCHEMA
from sagaplan.connectors.openapi.document import Document, Json
from sagaplan.connectors.secrets import redact
from sagaplan.plan.check.types import KINDS
from sagaplan.plan.jsondata import clean, clean_text
from sagaplan.plan.policy import Schema

Use = Literal["request", "upload", "response"]
"""An upload is a multipart request, in which a binary string is a file."""

TEXT_OR_FILE = {"anyOf": [{"type": "string"}, FILE_SCHEMA]}

_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_SUBSCHEMAS = ("items", "additionalProperties", "unevaluatedProperties", "propertyNames")
_COMPOSITIONS = ("allOf", "anyOf", "oneOf")
_CONDITIONALS = ("then", "else")


def or_null(schema: Schema) -> Schema:
    if "type" in schema and not schema.keys() & {"$ref", "allOf", "anyOf", "const"}:
        kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        values = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        return schema | {"type": list(dict.fromkeys([*kinds, "null"]))} | values
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    rest = {key: value for key, value in schema.items() if key not in notes}
    return {"anyOf": [rest, {"type": "null"}]} | notes if rest else schema


def description_of(node: Json) -> Schema:
    text = node.get("description")
    return {"description": clean_text(redact(text))} if isinstance(text, str) and text else {}


def _get(node: Json, key: str, kind: type) -> Any:
    return value if isinstance(value := node.get(key), kind) else kind()


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_binary(node: Json) -> bool:
    encoded = "contentEncoding" in node
    return node.get("format") == "binary" or (
        "contentMediaType" in node and not encoded and node.get("type") != "object"
    )


class Schemas:
    """The schemas of one document, for one use. Each definition is converted once."""

    def __init__(self, document: Document, use: Use) -> None:
        self._document, self._use = document, use
        self._hiding = "writeOnly" if use == "response" else "readOnly"
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._definitions: dict[str, tuple[Schema, list[str]]] = {}

    def standalone(self, schema: Schema) -> Schema:
        """Add to a converted schema the definitions that it refers to, directly or not."""
        definitions: Schema = {}
        waiting = list(_names_in(schema))
        while waiting:
            if (name := waiting.pop()) not in definitions:
                if name not in self._definitions:
                    converted = self.convert(self._document.lookup(self._references[name]))
                    self._definitions[name] = converted, list(_names_in(converted))
                definitions[name], used = self._definitions[name]
                waiting += used
        return schema | {"$defs": definitions} if definitions else schema

    def convert(self, node: Any, hidden: frozenset[str] = frozenset(), *, is_base: bool = False) -> Schema:
        """Convert a schema. `hidden` has the fields that the schemas around it leave out of this use."""
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        if self._use == "upload" and _is_binary(node):
            schema = TEXT_OR_FILE | description_of(node)
        else:
            hidden |= {name for name, field in self._fields(node, ("allOf",)) if self._is_hidden(field)}
            schema = (
                self._constraints(node)
                | self._structure(node, hidden)
                | self._compositions(node, hidden, is_base)
            )
        return or_null(schema) if node.get("nullable") is True else schema

    def is_binary(self, node: Any) -> bool:
        return any(map(_is_binary, self._parts(node, _COMPOSITIONS)))

    def file_fields(self, node: Any) -> set[str]:
        """The fields of an object that hold a file, or a list of files."""
        return {
            name
            for name, field in self._fields(node, _COMPOSITIONS)
            if any(
                _is_binary(one) or self.is_binary(one.get("items"))
                for one in self._parts(field, _COMPOSITIONS)
            )
        }

    def _constraints(self, node: Json) -> Schema:
        schema = description_of(node)
        named = [node["type"]] if isinstance(node.get("type"), str) else _get(node, "type", list)
        if named and all(isinstance(kind, str) and kind in KINDS for kind in named):
            schema["type"] = named[0] if len(set(named)) == 1 else list(dict.fromkeys(named))
        if values := _get(node, "enum", list):
            schema["enum"] = clean(values)
        if "const" in node:
            schema["const"] = clean(node["const"])
        if isinstance(node.get("format"), str):
            schema["format"] = clean_text(node["format"])
        if secret := node.get("format") == "password":
            # This is how a tool says that it takes or gives a secret.
            schema["writeOnly"] = True
        if self._use == "response":
            return schema
        if not secret and "default" in node and redact(str(node["default"])) == str(node["default"]):
            schema["default"] = clean(node["default"])
        return schema | _limits(node)

    def _structure(self, node: Json, hidden: frozenset[str]) -> Schema:
        schema: Schema = {}
        if fields := _get(node, "properties", dict):
            schema["properties"] = {
                name: self.convert(one) for name, one in fields.items() if name not in hidden
            }
        required = [
            name for name in _get(node, "required", list) if isinstance(name, str) and name not in hidden
        ]
        if required:
            schema["required"] = list(dict.fromkeys(required))
        if patterns := _get(node, "patternProperties", dict):
            schema["patternProperties"] = {pattern: self.convert(one) for pattern, one in patterns.items()}
        if prefix := _get(node, "prefixItems", list):
            schema["prefixItems"] = [self.convert(one) for one in prefix]
        for key in _SUBSCHEMAS:
            if isinstance(inner := node.get(key), dict | bool):
                schema[key] = inner if isinstance(inner, bool) else self.convert(inner)
        # The server judges conditions. Here they only mean that there may be more fields than those declared.
        if node.keys() & {*_CONDITIONALS, "dependentSchemas"}:
            schema.pop("unevaluatedProperties", None)
            schema.setdefault("additionalProperties", True)
        return schema

    def _compositions(self, node: Json, hidden: frozenset[str], is_base: bool) -> Schema:
        schema: Schema = {}
        members = [self.convert(one, hidden, is_base=True) for one in _get(node, "allOf", list)]
        # Real documents have a `oneOf` whose members overlap, which would refuse what the server accepts.
        choices = [
            [self.convert(one, hidden) for one in options]
            for key in ("anyOf", "oneOf")
            if (options := _get(node, key, list))
        ]
        if isinstance(reference := node.get("$ref"), str):
            if not is_base and (subtypes := self._subtypes.get(reference)):
                choices.append([self._refer(one) for one in (reference, *subtypes)])
            else:
                schema |= self._refer(reference)
        if choices:
            schema["anyOf"] = choices[0]
        members += [{"anyOf": options} for options in choices[1:]]
        return schema | {"allOf": members} if members else schema

    def _refer(self, reference: str) -> Schema:
        if reference not in self._names:
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII) or "_"
            while name in self._references:
                name += "_"
            self._names[reference], self._references[name] = name, reference
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    @cached_property
    def _subtypes(self) -> dict[str, list[str]]:
        """For each schema that has a discriminator and lists no choices, the schemas that extend it."""
        schemas = _get(_get(self._document.root, "components", dict), "schemas", dict)
        nodes = {
            f"#/components/schemas/{name}": one for name, one in schemas.items() if isinstance(one, dict)
        }
        subtypes: dict[str, list[str]] = {
            reference: []
            for reference, node in nodes.items()
            if "discriminator" in node and not node.keys() & {"oneOf", "anyOf"}
        }
        for reference, node in nodes.items():
            for member in _get(node, "allOf", list):
                if isinstance(member, dict) and (base := _get(member, "$ref", str)) in subtypes:
                    subtypes[base].append(reference)
        return subtypes

    def _is_hidden(self, field: Any) -> bool:
        return any(one.get(self._hiding) is True for one in self._parts(field, ("allOf",)))

    def _fields(self, node: Any, through: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        for one in self._parts(node, through):
            yield from _get(one, "properties", dict).items()

    def _parts(self, node: Any, through: tuple[str, ...]) -> Iterator[Json]:
        """Yield a schema, and those that it takes in by `$ref` or by the keywords in `through`."""
        waiting, seen = [node], set()
        while waiting:
            if isinstance(one := waiting.pop(), dict) and id(one) not in seen:
                seen.add(id(one))
                yield one
                if isinstance(one.get("$ref"), str):
                    waiting.append(self._document.lookup(one["$ref"]))
                for key in through:
                    waiting += _get(one, key, list)


def _limits(node: Json) -> Schema:
    limits: Schema = {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if _is_number(node.get(bound)):
            limits[exclusive if node.get(exclusive) is True else bound] = node[bound]
        if _is_number(node.get(exclusive)):
            limits[exclusive] = node[exclusive]
    # A fraction is left to the server: in binary arithmetic, 19.99 is no multiple of 0.01.
    if type(node.get("multipleOf")) is int and node["multipleOf"] > 0:
        limits["multipleOf"] = node["multipleOf"]
    if isinstance(node.get("pattern"), str):
        limits["pattern"] = clean_text(node["pattern"])
    return limits | ({"uniqueItems": True} if node.get("uniqueItems") is True else {})


def _names_in(schema: Any) -> Iterator[str]:
    """Yield the names of the definitions that a converted schema refers to."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        yield schema["$ref"].removeprefix("#/$defs/")
    for key, value in schema.items():
        if key in _SUBSCHEMAS:
            yield from _names_in(value)
        elif key in ("properties", "patternProperties", "allOf", "anyOf", "prefixItems"):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from _names_in(inner)
