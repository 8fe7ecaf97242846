"""Routes that authenticate the caller before they read the body, and accept only valid, bounded JSON."""

import json
import math
import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette.requests import ClientDisconnect

from sagaplan.api import problems
from sagaplan.api.service import Caller, Service
from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.jsondata import shorten

_INVALID_CHARACTERS = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"nests deeper than the limit of {limits.RESULT_NESTING}. Flatten it"


def _bad_json(reason: str) -> BadInput:
    return BadInput(f"The body {reason}.", code="BAD_JSON")


def validate_json(value: Any, depth: int = limits.RESULT_NESTING) -> None:
    if isinstance(value, str):
        if _INVALID_CHARACTERS.search(value):
            raise _bad_json("has text with a NUL or half a surrogate pair. Remove it")
    elif isinstance(value, int | float):
        if not (-(2**63) <= value < 2**64 if isinstance(value, int) else math.isfinite(value)):
            raise _bad_json(
                f"has the number {shorten(str(value), 40)}, which does not fit 64 bits. "
                "Use a smaller one, or text where that is allowed"
            )
    elif value:
        if depth == 0:
            raise _bad_json(_TOO_DEEP)
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            validate_json(inner, depth - 1)


class _ValidatedRequest(Request):
    """A request whose body `read` loads and validates before FastAPI sees it."""

    data = b""
    value: Any = None

    async def body(self) -> bytes:
        return self.data

    async def json(self) -> Any:
        return self.value

    async def read(self, limit: int, *, any_type: bool = False) -> None:
        self.data = await self._read_limited(limit)
        if not self.data:
            return
        if (
            not any_type
            and self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json"
        ):
            raise BadInput("Send the body as Content-Type: application/json.", code="UNSUPPORTED_MEDIA_TYPE")
        try:
            self.value = json.loads(self.data)
        except RecursionError:
            raise _bad_json(_TOO_DEEP) from None
        except ValueError as error:
            raise _bad_json(f"is not JSON: {str(error).partition(';')[0]}") from None
        validate_json(self.value)

    async def _read_limited(self, limit: int) -> bytes:
        too_large = BadInput(
            f"The body is over the limit of {limit:,} bytes. Have a tool read the large values.",
            code="BODY_TOO_LARGE",
        )
        if int(self.headers.get("content-length", 0)) > limit:
            raise too_large
        data = bytearray()
        try:
            async for chunk in self.stream():
                data += chunk
                if len(data) > limit:
                    raise too_large
        except ClientDisconnect:
            raise _bad_json("was cut short") from None
        return bytes(data)


async def json_body(request: Request, limit: int) -> Any:
    """Return the body as JSON, whatever type it claims to have. An empty body is null."""
    validated = _ValidatedRequest(request.scope, request.receive)
    await validated.read(limit, any_type=True)
    return validated.value


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_validated(request: Request) -> Response:
            service = service_of(request)
            scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
            request.state.caller = await service.identify(secret if scheme.lower() == "bearer" else None)
            if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
                raise BadInput("The address has a NUL in it. Remove it.")
            validated = _ValidatedRequest(request.scope, request.receive)
            await validated.read(service.options.max_body_bytes)
            return await handle(validated)

        return handle_validated


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]


def router(tag: str) -> APIRouter:
    """Return a router whose routes authenticate the caller and validate the body."""
    return APIRouter(
        route_class=_Route,
        tags=[tag],
        # This is here only so that the OpenAPI document names the security scheme.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses=problems.documented("4XX", "503"),
    )
