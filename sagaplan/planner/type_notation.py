"""Writes JSON Schemas in a short notation like TypeScript's, with each named or repeated type defined once.

A keyword that the notation has no sign for is written out in parentheses, so that no constraint is lost.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from sagaplan.llm.context import compact
from sagaplan.plan.jsondata import digest
from sagaplan.plan.policy import Schema

_BOOKKEEPING = ("$schema", "$id", "$defs", "definitions", "discriminator")
_ONE_SCHEMA = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
)
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_BUILT_IN = ("string", "integer", "number", "boolean", "null", "object", "any", "never", "true", "false")
_WORTH_A_NAME = 120
"""An object without a name gets one if it is repeated and its schema has more characters than this."""


class Document:
    """A whole schema, in which references are looked up."""

    def __init__(self, root: Schema) -> None:
        self.root = {key: value for key, value in root.items() if key not in _BOOKKEEPING}
        self._whole = root
        self._summaries: dict[int, tuple[str, set[str]]] = {}

    def target(self, reference: Any) -> Schema | None:
        if reference == "#":
            return self.root
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return None
        found: Any = self._whole
        for part in unquote(reference).split("/")[1:]:
            members = {str(at): one for at, one in enumerate(found)} if isinstance(found, list) else found
            found = (
                members.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
            )
        return found if isinstance(found, dict) else None

    def identity(self, schema: Schema) -> str:
        """Return a digest of a part and of all that it refers to, which equal types share across tools."""
        own, references = self._summary(schema)
        reached: dict[str, str] = {}
        pending = list(references)
        while pending:
            if (reference := pending.pop()) not in reached and (target := self.target(reference)) is not None:
                reached[reference], further = self._summary(target)
                pending += further
        return digest([own, sorted(reached.items())])

    def _summary(self, schema: Schema) -> tuple[str, set[str]]:
        if id(schema) not in self._summaries:
            self._summaries[id(schema)] = digest(schema), set(_references(schema))
        return self._summaries[id(schema)]


class Notation:
    """Writes the types of one conversation, so that a name means the same in all of its messages."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._shared: set[str] = set()
        self._undefined: deque[tuple[str, Schema, Document]] = deque()

    def survey(self, parameters: Sequence[Document], results: Iterable[Document]) -> None:
        """Find the types that deserve a name in these documents, before any of them is written."""
        uses: Counter[str] = Counter()
        pending = [(document.root, document, False) for document in (*parameters, *results)]
        # A list of parameters is written out for each tool that takes it, and so are its parts.
        written_out = {id(document.root) for document in parameters}
        while pending:
            schema, document, is_target = pending.pop()
            if is_target or ("properties" in schema and id(schema) not in written_out):
                uses[key := document.identity(schema)] += 1
                if is_target or (uses[key] > 1 and len(compact(schema)) > _WORTH_A_NAME):
                    self._shared.add(key)
                if uses[key] > 1:
                    continue
            pending += ((inner, document, False) for inner in _subschemas(schema))
            if (target := document.target(schema.get("$ref"))) is not None:
                pending.append((target, document, True))

    def definitions(self) -> list[str]:
        """Define the names that have been used since the last call."""
        lines = []
        while self._undefined:
            name, schema, document = self._undefined.popleft()
            lines.append(f"type {name} = " + "".join(self._commented(schema, document, name)))
        return lines

    def result(self, document: Document, hint: str) -> str:
        """Write a whole document. `hint` suggests a name, should it need one."""
        return self._name_of(document.root, document, hint) or "".join(
            self._commented(_untitled(document.root), document, hint)
        )

    def parameters(self, document: Document) -> str:
        """Write an object's fields in parentheses. Its description is left to the caller."""
        rest = {key: value for key, value in _untitled(document.root).items() if key != "description"}
        if rest.get("type") == "object":
            del rest["type"]
        fields = self._fields(rest, document)
        if rest:
            fields.append(("**" + self._written({"type": "object"} | rest, document, ""), ""))
        return _enclosed("()", fields)

    def _name_of(self, schema: Schema, document: Document, hint: str, *, force: bool = False) -> str | None:
        if not (force or "properties" in schema):
            return None
        key = document.identity(schema)
        if key not in self._names and (force or key in self._shared):
            words = re.findall(r"[^\W_]+", str(schema.get("title") or hint))
            stem = "".join(word[0].upper() + word[1:] for word in words)[:60] or "Type"
            taken = {*self._names.values(), *_BUILT_IN}
            choices = (stem + (str(number) if number > 1 else "") for number in range(1, len(taken) + 2))
            self._names[key] = next(name for name in choices if name not in taken)
            self._undefined.append((self._names[key], schema, document))
        return self._names.get(key)

    def _type(self, schema: Any, document: Document, hint: str) -> str:
        if not isinstance(schema, dict):
            return "any" if schema else "never"
        return self._name_of(schema, document, hint) or self._written(schema, document, hint)

    def _commented(self, schema: Schema, document: Document, name: str) -> tuple[str, str]:
        """Write a type that may end its line. Return it with its default, and the comment that follows it."""
        rest = _without_plain_title(schema, name)
        words = ": ".join(filter(None, (str(rest.pop(key, "")) for key in ("title", "description"))))
        default = f" = {compact(rest.pop('default'))}" if "default" in rest else ""
        comment = " ".join(words.split())
        return self._written(rest, document, name) + default, comment and f" # {comment}"

    def _written(self, schema: Schema, document: Document, hint: str) -> str:
        """Write a type out. Each part takes from `rest` the keywords that it has expressed."""
        rest = _without_plain_title(schema, hint)
        parts = []
        if (target := document.target(rest.get("$ref"))) is not None:
            parts.append(
                self._name_of(target, document, rest.pop("$ref").rpartition("/")[2], force=True) or ""
            )
        if "const" in rest or "enum" in rest:
            rest.pop("type", None)
            choices = [rest.pop("const")] if "const" in rest else rest.pop("enum")
            parts.append("|".join(map(compact, choices)) or "never")
        kinds = rest.pop("type", "object" if "properties" in rest else "array" if "items" in rest else [])
        if kinds:
            listed = kinds if isinstance(kinds, list) else [kinds]
            parts.append("|".join(self._of_kind(kind, rest, document, hint) for kind in listed))
        if "anyOf" in rest:
            parts.append("|".join(self._type(one, document, hint) for one in rest.pop("anyOf")))
        parts += (self._type(one, document, hint) for one in rest.pop("allOf", ()))
        text = parts[0] if len(parts) == 1 else " & ".join(map(_grouped, parts)) or "any"
        keywords = [f"{key}={self._keyword(key, value, document, hint)}" for key, value in rest.items()]
        return f"{_grouped(text)}({', '.join(keywords)})" if keywords else text

    def _of_kind(self, kind: str, rest: Schema, document: Document, hint: str) -> str:
        if kind == "object":
            is_closed = rest.get("additionalProperties") is False
            fields = self._fields(rest, document)
            return _enclosed("{}", fields) if fields or is_closed else "object"
        if kind == "array":
            if "prefixItems" in rest or isinstance(rest.get("items"), list):
                return "array"
            return _grouped(self._type(rest.pop("items", True), document, hint)) + "[]"
        return kind

    def _fields(self, rest: Schema, document: Document) -> list[tuple[str, str]]:
        required, properties = rest.pop("required", ()), rest.pop("properties", {})
        fields = []
        for name, schema in (properties | {name: {} for name in required if name not in properties}).items():
            label = (name if re.fullmatch(r"[\w-]+", name) else compact(name)) + "?" * (name not in required)
            if isinstance(schema, dict) and not self._name_of(schema, document, name):
                text, comment = self._commented(schema, document, name)
            else:
                text, comment = self._type(schema, document, name), ""
            fields.append((f"{label}: {text}", comment))
        if (others := rest.pop("additionalProperties", False)) is not False:
            fields.append((f"[key]: {self._type(others or True, document, '')}", ""))
        return fields

    def _keyword(self, key: str, value: Any, document: Document, hint: str) -> str:
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            texts = {
                name: compact(one) if isinstance(one, list) else self._type(one, document, name)
                for name, one in value.items()
            }
            return "{" + ", ".join(f"{compact(name)}: {text}" for name, text in texts.items()) + "}"
        if key in (*_SCHEMA_LISTS, "items") and isinstance(value, list):
            return "[" + ", ".join(self._type(one, document, hint) for one in value) + "]"
        return self._type(value, document, hint) if key in _ONE_SCHEMA else compact(value)


def _subschemas(schema: Schema) -> Iterator[Schema]:
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            yield from (one for one in value.values() if isinstance(one, dict))
        elif key in (*_ONE_SCHEMA, *_SCHEMA_LISTS):
            yield from (
                one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)
            )


def _references(schema: Schema) -> Iterator[str]:
    if isinstance(reference := schema.get("$ref"), str):
        yield reference
    for inner in _subschemas(schema):
        yield from _references(inner)


def _untitled(schema: Schema) -> Schema:
    return {key: value for key, value in schema.items() if key != "title"}


def _without_plain_title(schema: Schema, name: str) -> Schema:
    """Copy a schema without its bookkeeping, and without a title that only repeats its name."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_\d]", "", text).casefold()

    rest = {key: value for key, value in schema.items() if key not in _BOOKKEEPING}
    return _untitled(rest) if letters(str(rest.get("title", ""))) == letters(name) else rest


def _enclosed(brackets: str, fields: list[tuple[str, str]]) -> str:
    """Put fields on one line, or each on its own if any has a comment."""
    if not any(comment or "\n" in text for text, comment in fields):
        return brackets[0] + ", ".join(text for text, _ in fields) + brackets[1]
    lines = "".join(f"\n{text}{comment}" for text, comment in fields)
    return brackets[0] + lines.replace("\n", "\n ") + "\n" + brackets[1]


def _grouped(text: str) -> str:
    """Put a union or an intersection in parentheses, so that what follows applies to all of it."""
    depth = 0
    for sign in re.sub(r'"(?:[^"\\]|\\.)*"| # .*', "", text):
        depth += (sign in "({[") - (sign in ")}]")
        if sign in "|&" and not depth:
            return f"({text})"
    return text
