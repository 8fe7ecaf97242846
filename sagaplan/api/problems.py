"""Errors as problem+json (RFC 9457)."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from sagaplan.api.service import Unauthenticated
from sagaplan.errors import BadInput, NotFound, Refused, SagaplanError, SetupError
from sagaplan.plan.source import format_place
from sagaplan.store.core import StoreUnavailable

log = logging.getLogger("sagaplan.api")

MEDIA_TYPE = "application/problem+json"
_MAX_PROBLEMS = 50

_BY_CODE = {
    "BAD_JSON": 400,
    "FORBIDDEN": 403,
    "FOREIGN_ORIGIN": 403,
    "RUN_ID_TAKEN": 409,
    "SCHEDULE_EXISTS": 409,
    "TOO_LATE": 410,
    "BODY_TOO_LARGE": 413,
    "UNSUPPORTED_MEDIA_TYPE": 415,
    "INVALID_ANSWER": 422,
    "INVALID_ARGUMENTS": 422,
    "MALFORMED_DECISION": 422,
    "RESULT_NEEDED": 422,
    "TOO_MANY_RUNS": 429,
    "BUFFER_FULL": 429,
}
_BY_CLASS = ((Unauthenticated, 401), (NotFound, 404), (BadInput, 422), (Refused, 409), (SetupError, 503))


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, such as `INVALID_PLAN`.")
    detail: str
    details: dict[str, Any] = Field({}, description="For a bad plan or request, `problems` lists them all.")


def _problem(
    request: Request,
    status: int,
    code: str,
    detail: str,
    details: dict[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    title = HTTPStatus(status).phrase
    body = ProblemDetails(title=title, status=status, code=code, detail=detail, details=details or {})
    data, extra = body.model_dump(), dict(headers or {})
    if request.scope["path"].endswith(("/v1/chat/completions", "/v1/models")):
        # OpenAI's clients look for the message here. Without the header they would retry, and start the run
        # again.
        data["error"] = {"message": detail, "code": code, "type": title.lower().replace(" ", "_")}
        extra["X-Should-Retry"] = "false"
    if status == 401:
        extra["WWW-Authenticate"] = "Bearer"
    if status in (429, 503):
        extra["Retry-After"] = "5"
    return Response(json.dumps(data), status, extra, MEDIA_TYPE)


def _status_of(error: SagaplanError) -> int:
    by_class = next((status for kind, status in _BY_CLASS if isinstance(error, kind)), 500)
    return _BY_CODE.get(error.code, by_class)


def message_for_caller(error: SagaplanError) -> str:
    if _status_of(error) < 500:
        return error.message
    # The message names hosts and settings, so it goes to the operator's log and not to the caller.
    log.warning("%s", error.message)
    reason = "cannot reach Temporal" if error.code == "TEMPORAL_UNREACHABLE" else "is not ready"
    if isinstance(error, StoreUnavailable):
        reason = f"cannot use its store, which is {error.condition}"
    return f"The server {reason}. Try again shortly; its log says more."


def _from_sagaplan_error(request: Request, error: SagaplanError) -> Response:
    status = _status_of(error)
    details = error.details if status < 500 else None
    return _problem(request, status, error.code, message_for_caller(error), details)


def _from_validation_error(request: Request, error: RequestValidationError) -> Response:
    problems = [
        {"code": "BAD_VALUE", "path": format_place(tuple(issue["loc"])), "message": _reword(issue)}
        for issue in error.errors()[:_MAX_PROBLEMS]
    ]
    detail = " ".join(
        ["The request is not valid.", *(f"{problem['path']}: {problem['message']}." for problem in problems)]
    )
    return _problem(request, 422, BadInput.code, detail, {"problems": problems})


def _reword(issue: Mapping[str, Any]) -> str:
    if issue["type"] != "extra_forbidden":
        return str(issue["msg"]).removeprefix("Value error, ")
    if issue["loc"][-1] in ("actor", "by", "roles"):
        return "Names and roles come from the token. Leave it out"
    return "There is no such field. See /docs"


async def respond(request: Request, error: Exception) -> Response:
    if isinstance(error, SagaplanError):
        return _from_sagaplan_error(request, error)
    if isinstance(error, RequestValidationError):
        return _from_validation_error(request, error)
    if isinstance(error, HTTPException):
        code, detail = HTTPStatus(error.status_code).name, f"{error.detail}. The routes are listed at /docs."
        return _problem(request, error.status_code, code, detail, headers=error.headers)
    return _problem(request, 500, "INTERNAL", "The server failed. Its log says why.")


def install(app: FastAPI) -> None:
    for kind in (SagaplanError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, respond)


def documented(*statuses: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI description of problem responses with these statuses."""
    content = {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}
    return {
        status: {"description": "A problem, with a stable code", "content": content} for status in statuses
    }
