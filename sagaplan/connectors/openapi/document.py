"""Reads an OpenAPI document from a file or a URL, and follows the references inside it."""

import asyncio
import json
import os
import re
from itertools import count
from typing import Any
from urllib.parse import unquote

import yaml

from sagaplan.connectors.declarations import printable, wait_for
from sagaplan.connectors.http_service import Service, parse_url
from sagaplan.connectors.remote import Unusable
from sagaplan.connectors.secrets import expand, redact
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import SagaplanError, SetupError
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.source import PlainScalar
from sagaplan.plan.text import decode, read_bytes
from sagaplan.plan.yaml import read_plain_scalar

Json = dict[str, Any]

MALFORMED = "its definition is malformed"

_MAX_BYTES = 128 << 20
_MAX_ALIASED_NODES = 1_000_000
_FETCH_SECONDS = 60


def part(parent: Json, key: str, kind: type) -> Any:
    """Return a list or an object that the document may leave out."""
    if (value := parent.get(key)) is None:
        return kind()
    if not isinstance(value, kind):
        raise Unusable(MALFORMED, f"{key} is not {'a list' if kind is list else 'an object'}")
    return value


class Document:
    def __init__(self, root: Json) -> None:
        self.root = root

    def lookup(self, reference: str) -> Any:
        """Return what a `$ref` names. Nothing outside the document is ever read."""
        if not reference.startswith("#"):
            raise Unusable(
                "it refers to another document, which is never fetched", redact(shorten(reference, 200))
            )
        node: Any = self.root
        try:
            first, *keys = unquote(reference).split("/")
            for key in keys if first == "#" else [first]:
                node = node[int(key) if isinstance(node, list) else key.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise Unusable(
                "it refers to something that the document lacks", shorten(reference, 200)
            ) from None
        return node

    def resolve(self, node: Any) -> Json:
        """Follow references to an object that is not a schema. Keys beside a `$ref` win."""
        seen = set()
        while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if reference in seen:
                raise Unusable(MALFORMED, f"{shorten(reference, 200)} refers to itself")
            seen.add(reference)
            target = self.lookup(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = target | beside if isinstance(target, dict) else target
        if not isinstance(node, dict):
            raise Unusable(MALFORMED, f"{node!r:.60} was found where an object is expected")
        return node


def load_document(source: str, service: Service, location: str) -> Document:
    source = expand(source, location).strip()
    try:
        if re.match(r"https?://", source, re.IGNORECASE):
            data = wait_for(_fetch(source, service, location))
        else:
            data = read_bytes(os.path.expanduser(source), limit=_MAX_BYTES)
        root = _parse(decode(data, "The document"))
    except BadConfig:
        raise
    except SagaplanError as error:
        raise BadConfig(f"{location}: {printable(redact(error.message))}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = printable(redact(shorten(" ".join(str(error).split()), 300)))
        raise BadConfig(f"{location} is not usable JSON or YAML: {reason}. Correct the document.") from None
    if isinstance(root, dict) and "swagger" in root:
        raise BadConfig(f"{location} is a Swagger 2 document. Convert it to OpenAPI 3.")
    if not isinstance(root, dict) or not re.match(r"3\.[01]\b", str(root.get("openapi"))):
        raise BadConfig(f"{location} is not an OpenAPI 3.0 or 3.1 document. Check its `openapi` key.")
    if not isinstance(root.get("paths") or {}, dict):
        raise BadConfig(f"{location}: `paths` is not an object. Correct the document.")
    return Document(root)


async def _fetch(source: str, service: Service, location: str) -> bytes:
    """The API's headers go only to the API's own origin, and a redirect may not leave the document's."""
    url = parse_url(source, location)
    origin = str(url.copy_with(raw_path=b"/"))
    host = Service(origin, service.headers if service.has_origin_of(url) else {}, _MAX_BYTES, location)
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            answer = await host.send("GET", url, label="The request for the document", reads=True)
    except TimeoutError:
        raise SetupError(
            f"The document did not arrive within {_FETCH_SECONDS}s. Save it as a file."
        ) from None
    return answer.content or b""


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return _from_yaml(text)


def _from_yaml(text: str) -> Any:
    """Read YAML 1.2 with text keys, as OpenAPI asks: `no`, `2024-01-31` and the key `200` stay text."""
    nodes = count()

    def convert(node: Any) -> Any:
        if next(nodes) > len(text) + _MAX_ALIASED_NODES:
            raise ValueError("it is too large once its YAML aliases are expanded")
        if isinstance(node, yaml.SequenceNode):
            return [convert(inner) for inner in node.value]
        if isinstance(node, yaml.MappingNode):
            fields = {str(key.value): convert(inner) for key, inner in node.value}
            merged = fields.pop("<<", [])
            for other in merged if isinstance(merged, list) else [merged]:
                fields = (other if isinstance(other, dict) else {}) | fields
            return fields
        value = node.value if node.style else read_plain_scalar(node.value)
        return value.value if isinstance(value, PlainScalar) else value

    root = yaml.compose(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return root and convert(root)
