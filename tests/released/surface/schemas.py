"""The facts of a JSON Schema, with its references resolved.

What a caller sends may come to allow more types. What a caller receives keeps exactly its types.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tests.released.surface.facts import REQUIRES, Facts

Schema = dict[str, Any]
_COMPONENTS = "#/components/schemas/"


@dataclass(frozen=True)
class Schemas:
    document: Schema
    """The document that references point into."""
    sent: bool = True
    """Whether the caller sends these values, or receives them."""

    def facts(self, subject: str, name: str, schema: Any, inside: tuple[str, ...] = ()) -> Facts:
        """Describe the value `name` of a subject. An object in it becomes a subject of its own."""
        forms = list(self._forms(schema))
        types = sorted({kind for _, form in forms for kind in _types(form)})
        for kind in types if self.sent else [" or ".join(types)]:
            yield subject, f"{name} is", kind
        if isinstance(schema, dict) and "default" in schema and self.sent:
            yield subject, f"{name} defaults to", json.dumps(schema["default"], sort_keys=True)
        required = [form.get("required", []) for _, form in forms if "properties" in form]
        for reference, form in forms:
            for value in form.get("enum", [form["const"]] if "const" in form else []):
                yield subject, f"{name} may be", json.dumps(value)
            for key, suffix in (("items", "[]"), ("additionalProperties", "{}")):
                if isinstance(form.get(key), dict) and form[key]:
                    yield from self.facts(subject, name + suffix, form[key], inside)
            if "properties" not in form:
                continue
            own = f"{subject}: {name}"
            # The name of an OpenAPI component is public, so each is described once and under that name.
            if reference.startswith(_COMPONENTS):
                own = f"{reference.removeprefix(_COMPONENTS)} in {'a request' if self.sent else 'a response'}"
                yield subject, f"{name} has the schema", reference.removeprefix(_COMPONENTS)
            else:
                # Of several alternatives, only what they all require is required.
                form = form | {
                    "required": [key for key in required[0] if all(key in one for one in required)]
                }
            if reference not in inside:
                yield from self.fields(own, form, (*inside, reference) if reference else inside)

    def fields(self, subject: str, schema: Schema, inside: tuple[str, ...] = ()) -> Facts:
        for name in schema.get("required", []):
            yield subject, REQUIRES if self.sent else "always has", name
        for name, field in schema["properties"].items():
            yield from self.facts(subject, name, field, inside)

    def _forms(self, schema: Any, reference: str = "") -> Iterator[tuple[str, Schema]]:
        """Each alternative of a schema, with the reference that led to it."""
        if not isinstance(schema, dict):
            yield reference, {}
        elif "$ref" in schema:
            target = self.document
            for key in schema["$ref"].split("/")[1:]:
                target = target[key]
            yield from self._forms(target, schema["$ref"])
        elif "properties" not in schema and (choices := schema.get("anyOf", schema.get("oneOf"))):
            for choice in choices:
                yield from self._forms(choice)
        else:
            yield reference, schema


def _types(form: Schema) -> list[str]:
    kind = form.get("type", "any")
    return kind if isinstance(kind, list) else [kind]
