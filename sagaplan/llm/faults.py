"""Says what a model server's error means: above all, whether it will pass, and when."""

import re
from collections.abc import Mapping
from typing import Any

from sagaplan.connectors.retry_after import retry_after
from sagaplan.llm.context import compact
from sagaplan.llm.exchange import ModelError
from sagaplan.llm.loose_json import as_object, as_objects
from sagaplan.plan.jsondata import shorten

CONTEXT_ADVICE = "Raise the server's context size, or lower SAGAPLAN_CONTEXT_TOKENS and SAGAPLAN_TOOLS_SHOWN."

_BUSY_STATUSES = (403, 408, 409, 425, 429, 498)
"""403 counts only if it asks for a wait. 498 is Groq's, for a tier that is at capacity."""
_NO_CREDIT = re.compile(
    "credit_balance_exhausted|billing_not_active|_spend_limit_exceeded|arrearage|free allocated quota", re.I
)
_THROTTLE = re.compile(r"allocated quota exceeded|aliyun|alibabacloud|dashscope|throttl|per.minute", re.I)
_TOO_LONG = re.compile(r"context.(length|size|window)|prompt is too long|too many tokens", re.I)
_RETRY_DELAY = re.compile(r'retryDelay\\*"\s*:\s*\\*"([0-9]{1,12}(?:\.[0-9]+)?)s')
"""Gemini's `RetryInfo`. A gateway may pass it on as JSON inside a string."""


def error_in_body(body: dict[str, Any], server: str) -> ModelError:
    """Classify an error that came with the status 200, as it does from gateways and in streams."""
    error = as_object(body["error"])
    status = error.get("code")
    if not (isinstance(status, int) and status >= 400):
        status = 400 if str(status or error.get("type")).startswith("invalid_") else 502
    return error_from_status(status, body, {}, server)


def error_from_status(status: int, body: Any, headers: Mapping[str, str], server: str) -> ModelError:
    """Classify an HTTP error response as a ModelError."""
    raw = body if isinstance(body, str) else compact(body)
    # Gemini puts its error in a list.
    body = next(iter(as_objects(body)), body)
    error = as_object(body).get("error", body)
    detail = shorten(" ".join(str(as_object(error).get("message", error)).split()), 300)
    detail = f"(HTTP {status}: {detail})"
    # OpenAI's code for a spent quota is DashScope's for a limit per minute.
    is_throttle = _THROTTLE.search(f"{server} {raw}")
    if status == 402 or _NO_CREDIT.search(raw) or ("insufficient_quota" in raw and not is_throttle):
        return ModelError("quota", f"The model account's quota is used up {detail}. Add credit.", raw)
    wait = _wait_asked_for(headers, raw)
    if status == 401 or (status == 403 and not wait):
        return ModelError(
            "unauthorized", f"The model server refused the key {detail}. Check OPENAI_API_KEY.", raw
        )
    if status == 413 or (status != 429 and _TOO_LONG.search(raw)):
        return ModelError(
            "prompt_too_long", f"The prompt is too long for the model {detail}. {CONTEXT_ADVICE}", raw
        )
    if status in _BUSY_STATUSES or (status >= 500 and status != 501):
        return ModelError(
            "overloaded", f"The model server is busy or failing {detail}.", raw, retry_after=wait
        )
    advice = (
        "Check SAGAPLAN_MODEL, and OPENAI_BASE_URL, which usually ends in /v1."
        if status in (404, 405)
        else "Check SAGAPLAN_MODEL and SAGAPLAN_MODEL_EXTRA_BODY, or try SAGAPLAN_MODEL_FORMAT=text."
    )
    message = f"The model server rejected the request {detail}. {advice}"
    return ModelError("rejected", message, raw, http_status=status)


def _wait_asked_for(headers: Mapping[str, str], body: str) -> float | None:
    delay = _RETRY_DELAY.search(body)
    return retry_after(headers) or (float(delay[1]) if delay else None)
