"""The route at which other systems call back. The address itself is the sender's only credential."""

import logging
import re

from fastapi import APIRouter, Request
from pydantic import BaseModel

from sagaplan.api import problems
from sagaplan.api.routing import json_body, service_of
from sagaplan.client import callbacks
from sagaplan.plan import limits

PREFIX = "/callbacks/"

routes = APIRouter(tags=["Callbacks"], responses=problems.documented("4XX", "503"))

_TOKENS = re.compile(r"(?<=/callbacks/)[^\s\"]+|cb_[0-9a-f]+")


class Receipt(BaseModel):
    received: bool = True


@routes.post(
    PREFIX + "{token}",
    status_code=202,
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
)
async def call_back(request: Request, token: str) -> Receipt:
    """Send a value to the `receive` step with this address. It needs no API token, and may be repeated."""
    service = service_of(request)
    value = await json_body(request, min(limits.CALLBACK_BYTES, service.options.max_body_bytes))
    await callbacks.send_to_address(service.session, token, value)
    return Receipt()


def hide_tokens(record: logging.LogRecord) -> bool:
    """A filter for the access log, which has each request's path among its arguments."""
    if isinstance(record.args, tuple):
        record.args = tuple(_TOKENS.sub("***", one) if isinstance(one, str) else one for one in record.args)
    return True
