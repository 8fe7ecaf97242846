"""An operation's parameters: the arguments that they become, and where in a request each value goes."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, unquote

from sagaplan.connectors.http_bodies import header_value, is_json
from sagaplan.connectors.http_service import has_dot_dot
from sagaplan.connectors.openapi.document import MALFORMED, Document, Json, part
from sagaplan.connectors.openapi.operations import Operation
from sagaplan.connectors.openapi.schemas import Schemas, description_of, or_null
from sagaplan.connectors.openapi.styles import PLACES, Style
from sagaplan.connectors.remote import Unusable
from sagaplan.connectors.secrets import HEADER_NAME
from sagaplan.errors import ToolError
from sagaplan.plan.policy import Schema

VARIABLE = re.compile(r"\{([^{}]+)\}")

_PATH_SAFE = "/%:@!$&'()*+,;="
_NOT_FOR_PLANS = {"accept", "authorization", "content-type"} | {
    *("host", "cookie", "content-length", "transfer-encoding", "connection", "upgrade")
}
"""The headers that OpenAPI says to ignore, and those that decide where a request goes and where it ends."""


@dataclass(frozen=True)
class Parameter:
    name: str
    place: str
    argument: str
    """Its name in a plan."""
    required: bool
    schema: Schema
    style: Style
    as_json: bool

    def value_in(self, args: Json) -> Any:
        value = args.get(self.argument)
        return json.dumps(value, separators=(",", ":")) if self.as_json and value is not None else value


def parameters_of(
    document: Document, operation: Operation, schemas: Schemas, fixed: set[tuple[str, str]], taken: set[str]
) -> list[Parameter]:
    """Return the parameters that a plan gives.

    `fixed` has the place and name of those that the connector sends, and `taken` the arguments in use.
    """
    variables = VARIABLE.findall(operation.path)
    definitions = {("path", name): {"name": name, "in": "path"} for name in variables}
    for given in (
        *part(operation.path_item, "parameters", list),
        *part(operation.definition, "parameters", list),
    ):
        definition = document.resolve(given)
        name, place = definition.get("name"), definition.get("in")
        if not isinstance(name, str) or not name or place not in PLACES:
            raise Unusable(MALFORMED, f"the parameter {name!r:.60} has no name or no valid location (`in`)")
        if place == "header" and not HEADER_NAME.fullmatch(name):
            raise Unusable(MALFORMED, f"{name!r:.60} cannot name a header")
        key = (str(place), name.lower() if place == "header" else name)
        withheld = key in fixed or (place == "header" and key[1] in _NOT_FOR_PLANS)
        if name in variables if place == "path" else not withheld:
            definitions[key] = definition
    ordered = sorted(definitions.values(), key=lambda one: PLACES.index(one["in"]))
    return _without_clashes([_parameter(one, schemas) for one in ordered], taken)


def _parameter(definition: Json, schemas: Schemas) -> Parameter:
    name, place = definition["name"], definition["in"]
    media_type, holder = next(iter(part(definition, "content", dict).items()), ("", definition))
    schema = schemas.convert(holder.get("schema") if isinstance(holder, dict) else None)
    required = place == "path" or definition.get("required") is True
    # Null leaves a parameter out, so that a loop can pass `${previous.next ?? null}`.
    schema = (schema if required else or_null(schema)) | description_of(definition)
    return Parameter(name, place, name, required, schema, Style.of(definition, place), is_json(media_type))


def _without_clashes(parameters: list[Parameter], taken: set[str]) -> list[Parameter]:
    """The first to have a name keeps it, and the others get their place before it, as in `query_id`."""
    used, own = set(taken), {one.name for one in parameters}
    renamed = []
    for parameter in parameters:
        argument = parameter.name
        while argument in used or (argument != parameter.name and argument in own):
            argument = f"{parameter.place}_{argument}"
        used.add(argument)
        renamed.append(replace(parameter, argument=argument))
    return renamed


def check_path(template: str) -> None:
    if not template.startswith("/") or has_dot_dot(template) or VARIABLE.search(template.partition("?")[2]):
        raise Unusable("its path is not a plain path under the base URL", f"{template!r:.200}")


def path_of(template: str, parameters: list[Parameter], args: Json) -> str:
    """Fill in a path, so that each value stays inside its own segment."""
    by_name = {one.name: one for one in parameters if one.place == "path"}

    def fill(segment: str) -> str:
        pieces = VARIABLE.split(segment)
        used = [by_name[name] for name in pieces[1::2]]
        pieces[::2] = [quote(literal, safe=_PATH_SAFE) for literal in pieces[::2]]
        pieces[1::2] = [one.style.text(one.name, one.value_in(args)) for one in used]
        text = "".join(pieces)
        for one in used:
            if one.value_in(args) in (None, "", [], {}) or _is_relative(text):
                raise ToolError(
                    f"{one.argument} would change the path. Give a value that is not empty, '.' or '..'.",
                    "NOT_ALLOWED",
                )
        return text

    return "/".join(map(fill, re.split("[?#]", template)[0].split("/")))


def _is_relative(segment: str) -> bool:
    """Whether a server that decodes the segment first would take it, or a part of it, for no name at all."""
    return has_dot_dot(segment) or not unquote(segment).strip("/") or "." in unquote(segment).split("/")


def query_of(template: str, parameters: list[Parameter], args: Json) -> list[str]:
    written = template.partition("#")[0].partition("?")[2]
    return [quote(written, safe=_PATH_SAFE), *_pairs(parameters, "query", args)]


def headers_of(parameters: list[Parameter], args: Json, cookies: str) -> dict[str, str]:
    """Return the headers that the arguments make. `cookies` are those that the connector sends anyway."""
    headers = {
        one.name: header_value(one.style.text(one.name, value), one.argument)
        for one in parameters
        if one.place == "header" and (value := one.value_in(args)) is not None
    }
    if given := _pairs(parameters, "cookie", args):
        headers["Cookie"] = "; ".join(filter(None, [cookies, *given]))
    return headers


def _pairs(parameters: list[Parameter], place: str, args: Json) -> list[str]:
    return [
        f"{key}={text}"
        for one in parameters
        if one.place == place and (value := one.value_in(args)) is not None
        for key, text in one.style.pairs(one.name, value)
    ]
