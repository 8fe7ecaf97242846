"""One operation as a tool: its schemas, and the request that a call of it makes.

A parameter or form field that is null is left out, because a URL or a form cannot express it. The result is
the response's body, `{}` if there is none, or `{"truncated": true}` for a write's response over
`max_bytes`.
"""

import re
from collections.abc import Iterator
from typing import Any, get_args
from urllib.parse import unquote

from sagaplan.caching import cached_property
from sagaplan.connectors.config import HttpConfig
from sagaplan.connectors.http_bodies import is_json, value_of
from sagaplan.connectors.http_service import Answer, Service, refuse_empty_lists
from sagaplan.connectors.openapi import parameters
from sagaplan.connectors.openapi.bodies import RequestBody, responses_of
from sagaplan.connectors.openapi.document import MALFORMED, Document, Json, part
from sagaplan.connectors.openapi.operations import SAFE_METHODS, Operation
from sagaplan.connectors.openapi.schemas import Schemas, Use
from sagaplan.connectors.remote import RemoteTool, Unusable
from sagaplan.connectors.secrets import redact
from sagaplan.errors import ToolError
from sagaplan.plan.check.secret_types import secrets_of
from sagaplan.plan.jsondata import OverLimit, clean_text, shorten
from sagaplan.plan.policy import Schema
from sagaplan.secrets.vault import Vault
from sagaplan.tools.signature import Returns

_BODY = "body"
_DESCRIPTION_LENGTH = 1000


class Api:
    """What the operations of one document share."""

    def __init__(self, document: Document, service: Service, config: HttpConfig) -> None:
        self.document, self.service, self.config = document, service, config
        self.schemas: dict[Use, Schemas] = {use: Schemas(document, use) for use in get_args(Use)}

    def fixed_parameters(self, *, writes: bool) -> Iterator[tuple[str, str]]:
        """Yield the place and name of all that the connector sends by itself, which no plan may replace."""
        yield from (("header", name.lower()) for name in self.service.headers)
        yield from (("query", name) for name in self.service.base.params)
        for cookie in self.service.headers.get("cookie", "").split(";"):
            yield "cookie", cookie.partition("=")[0].strip()
        if writes:
            yield "header", self.config.idempotency_header.lower()

    def other_path_like(self, path: str, own: str) -> str | None:
        """Return the path that a server would take this one for, if it decoded `%2F` before it routed."""
        decoded = unquote(path).rstrip("/")
        if "%2F" not in path:
            return None
        return next(
            (one for one, pattern in self._patterns.items() if one != own and pattern.fullmatch(decoded)),
            None,
        )

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        return {
            path: re.compile("[^/]+".join(map(re.escape, parameters.VARIABLE.split(path.rstrip("/"))[::2])))
            for path in self.document.root["paths"]
        }


class _Described(Returns):
    """A result whose schema serves the check and the model, and is not enforced.

    Real APIs stray from their documents, and that must not turn a write that succeeded into an unknown one.
    """

    def __init__(self, schema: Schema | None) -> None:
        super().__init__()
        self.schema, self.secrets = schema, secrets_of(schema)

    def dump(self, value: Any, vault: Vault | None = None) -> Any:
        data = super().dump(value, vault)
        return vault.seal_declared(data, self.secrets) if vault else data


class OperationTool(RemoteTool):
    def __init__(self, api: Api, name: str, operation: Operation, read: bool, idempotent: bool) -> None:
        if operation.method == "TRACE":
            raise Unusable("it is a TRACE, which would put the API's credentials in the result")
        if not isinstance(operation.definition, dict):
            raise Unusable(MALFORMED, "it is not an object")
        parameters.check_path(operation.path)
        self._api, self._operation = api, operation
        self._label = clean_text(f"{operation.method} {shorten(operation.path, 200)}")
        self.name, self.idempotent = name, idempotent
        self.reads = read or operation.method in SAFE_METHODS
        self.description = self._describe()
        try:
            self._read_schemas()
        except (RecursionError, OverLimit):
            raise Unusable(MALFORMED, "a schema nests too deeply") from None

    def _describe(self) -> str:
        definition = self._operation.definition
        given = (
            definition.get(key) or self._operation.path_item.get(key) for key in ("summary", "description")
        )
        texts = dict.fromkeys(text.strip() for text in given if isinstance(text, str))
        about = shorten(redact("\n".join(texts)), _DESCRIPTION_LENGTH)
        note = f"({self._label}{', deprecated' * (definition.get('deprecated') is True)})"
        return clean_text(" ".join(filter(None, [about, note, self._api.config.description])))

    def _read_schemas(self) -> None:
        api, operation = self._api, self._operation
        definition = api.document.resolve(part(operation.definition, "requestBody", dict))
        self._body = RequestBody(api.document, definition, api.schemas) if definition.get("content") else None
        schemas = api.schemas[self._body.use if self._body else "request"]
        fixed = set(api.fixed_parameters(writes=not self.reads))
        self._parameters = parameters.parameters_of(
            api.document, operation, schemas, fixed, {_BODY} if self._body else set()
        )
        fields = {one.argument: one.schema for one in self._parameters}
        required = [one.argument for one in self._parameters if one.required]
        if self._body:
            fields[_BODY] = self._body.schema
            required += [_BODY] * self._body.required
        self.input_schema = schemas.standalone(
            {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
        )
        self._responses = responses_of(api.document, operation, api.schemas["response"])
        self.returns = _Described(self._responses.schema)

    async def call(self, args: Json, key: str | None = None) -> Any:
        service, template = self._api.service, self._operation.path
        path = parameters.path_of(template, self._parameters, args)
        if other := self._api.other_path_like(path, template):
            raise ToolError(
                f"With a slash in a parameter, the server could take {self._label} for {other}. "
                "Remove the slash.",
                "NOT_ALLOWED",
            )
        headers = parameters.headers_of(self._parameters, args, service.headers.get("cookie", ""))
        if not self.reads:
            refuse_empty_lists(
                {one.name: one.value_in(args) for one in self._parameters if one.place == "query"}
            )
        if key and not self.reads:
            headers[self._api.config.idempotency_header] = key
        body = await self._body.write(args[_BODY]) if self._body and _BODY in args else None
        answer = await service.send(
            self._operation.method,
            service.append(path, parameters.query_of(template, self._parameters, args)),
            label=self._label,
            reads=self.reads,
            headers=headers | ({"Content-Type": body.media_type} if body else {}),
            defaults={"Accept": self._responses.accept} if self._responses.accept else {},
            content=body.content if body else None,
        )
        return self._result(answer)

    def _result(self, answer: Answer) -> Any:
        if answer.content is None:
            return {"truncated": True}
        binary = self._responses.is_binary(answer.status)
        media_type = answer.headers.get("content-type", "")
        if (
            not answer.content
            and not binary
            and (answer.status == 204 or is_json(media_type) or not media_type)
        ):
            return {}
        value = value_of(answer, binary=binary)
        return {} if value is None and not self.reads else value
