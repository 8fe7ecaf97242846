"""Calls an OpenAI-compatible server.

The client retries, adapts its requests to what the server accepts, tries the fallback model, and records the
usage of each call.
"""

import asyncio
import json
import random
import re
import time
from asyncio import sleep
from dataclasses import replace
from functools import cache
from importlib import import_module
from ssl import SSLContext
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from sagaplan.errors import BadInput
from sagaplan.llm import responses, streams
from sagaplan.llm.addresses import target_of
from sagaplan.llm.completions import read_reply, token_counts
from sagaplan.llm.dialect import Dialect, Prepared
from sagaplan.llm.exchange import Meter, ModelError, Reply, Request, Usage
from sagaplan.llm.faults import error_from_status
from sagaplan.llm.loose_json import as_objects
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import clean, clean_text

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_MIN_SECRET_LENGTH = 8
"""A shorter key is not redacted from replies, because local servers take placeholders such as "none"."""
_LONGEST_PAUSE_IN_A_RUN = 2.0
"""A pause here holds a worker's slot, so a run waits any longer one out in Temporal."""
_STREAM = re.compile(r"\ufeff?\s*(data|event|id|retry|):")
"""A stream is told by how it begins, because servers mislabel it and ignore what was asked for."""
_UNREADABLE_ITEMS = re.compile(r"encrypted.content|item .{0,20}\brs_|type .{1,2}reasoning", re.I)


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._key = settings.openai_api_key.get_secret_value() if settings.openai_api_key else "none"
        self._server = urlsplit(settings.address or "").netloc.rpartition("@")[2]
        self._has_answered = False
        self._dialects: dict[str, Dialect] = {}
        self._client: AsyncOpenAI | None = None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def ask(self, request: Request, meter: Meter) -> Reply:
        """Send the request to the model, and to the fallback model if that fails."""
        _, name = self._settings.require()
        try:
            return await self._ask_with_retries(name, request, meter)
        except ModelError as first:
            if not (fallback := self._settings.fallback_model) or first.fault == "unauthorized":
                raise
            try:
                return await self._ask_with_retries(fallback, request, meter)
            except ModelError as second:
                raise _of_both(first, second, fallback) from None

    async def _ask_with_retries(self, name: str, request: Request, meter: Meter) -> Reply:
        dialect = self._dialects.setdefault(name, Dialect(name, self._settings))
        failures = 0
        while True:
            sent = dialect.prepare(request)
            try:
                return read_reply(await self._send_metered(request, sent, meter), sent.chat, self._server)
            except ModelError as error:
                self._has_answered |= error.fault not in ("unreachable", "malformed")
                error.address_in_doubt = not self._has_answered
                if error.fault == "rejected" and (without := _without_unreadable_items(request, error)):
                    request = without
                # llama.cpp answers 500 to a schema that it cannot turn into a grammar.
                elif not (error.fault in ("rejected", "overloaded") and dialect.learn(request, sent, error)):
                    failures += 1
                    await self._wait_to_retry(error, failures, meter)

    async def _send_metered(self, request: Request, sent: Prepared, meter: Meter) -> dict[str, Any]:
        """Send one request, checking the budget before it and recording the usage after it."""
        client, name = await self._connect(), str(sent.body["model"])
        await meter.admit(request.purpose)
        started = time.monotonic()
        try:
            completion = await self._send(client, sent)
        except Exception as error:
            # A server that was too slow has still done the work, and it bills for it.
            served = isinstance(error, ModelError) and error.fault == "timeout"
            await meter.record(Usage(name, 0, 0, time.monotonic() - started) if served else None)
            raise
        served = bool(completion.get("choices") or completion.get("usage"))
        self._has_answered |= served
        usage = Usage(name, *token_counts(completion), time.monotonic() - started)
        await meter.record(usage if served else None)
        return completion

    async def _wait_to_retry(self, error: ModelError, failures: int, meter: Meter) -> None:
        """Wait before the next attempt, or raise if the call is not to be retried here."""
        if not error.retryable or failures >= self._settings.model_attempts:
            raise error from None
        pause = error.retry_after
        if pause is None:
            pause = min(30.0, 0.25 * 2**failures) * random.uniform(0.75, 1.0)
        if meter.waits_durably and self._settings.model_wait:
            if pause > _LONGEST_PAUSE_IN_A_RUN:
                raise error from None
        elif error.retry_after and pause > self._settings.model_timeout:
            wait = format_duration(pause)
            message = f"{error.message} It asks for a wait of {wait}, over SAGAPLAN_MODEL_TIMEOUT."
            raise ModelError(error.fault, message, error.details["reply"]) from None
        await sleep(pause)

    async def _connect(self) -> "AsyncOpenAI":
        if self._client is None:
            ssl_context = await asyncio.to_thread(_load_sdk)
            if self._client is None:
                from openai import AsyncOpenAI, DefaultAsyncHttpxClient, Timeout

                self._client = AsyncOpenAI(
                    base_url=self._settings.require()[0],
                    api_key=self._key,
                    max_retries=0,
                    timeout=Timeout(None, connect=10),
                    http_client=DefaultAsyncHttpxClient(verify=ssl_context),
                )
        return self._client

    async def _send(self, client: "AsyncOpenAI", sent: Prepared) -> dict[str, Any]:
        """Return the server's reply as a chat completion, whichever API it came from."""
        text, name = await self._post(client, sent), sent.chat["model"]
        if _STREAM.match(text):
            text = _assembled(text, sent)
        parsed = self._parse(text)
        # Gemini puts an error in a list.
        reply = next((one for one in as_objects(parsed) if one.get("error")), parsed)
        if not isinstance(reply, dict):
            raise ModelError(
                "malformed",
                f"The server at {self._server} did not answer with a model's reply in JSON. "
                "Check OPENAI_BASE_URL, which usually ends in /v1.",
                self._redact(text),
            )
        return responses.completion_of(reply, name) if sent.operation == "responses" else reply

    async def _post(self, client: "AsyncOpenAI", sent: Prepared) -> str:
        import httpx2
        import openai

        server, (address, _) = self._server, self._settings.for_only(sent.chat["model"]).require()
        target = target_of(address, sent.operation, str(sent.body["model"]))
        try:
            # The SDK's own timeout applies to each read, so a reply that trickles in would never reach it.
            async with asyncio.timeout(self._settings.model_timeout):
                body = clean(sent.body | {"model": target.model})
                response = await client.post(
                    target.url, cast_to=httpx2.Response, body=body, options=target.options(self._key)
                )
                return response.text
        except openai.APIStatusError as error:
            raise error_from_status(
                error.status_code, self._parse(error.response.text), error.response.headers, server
            ) from None
        except TimeoutError:
            raise ModelError(
                "timeout",
                f"The model at {server} did not finish its reply in "
                f"{format_duration(self._settings.model_timeout)}. Raise SAGAPLAN_MODEL_TIMEOUT, or check "
                "the server.",
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            why = self._redact(str(error.__cause__ or error)) or "the connection failed"
            raise ModelError(
                "unreachable", f"Cannot reach the model at {server} ({why}). Check OPENAI_BASE_URL."
            ) from None

    def _parse(self, text: str) -> Any:
        """Return the redacted body as JSON data, or as text if it is not JSON."""
        try:
            return clean(json.loads(self._redact(text)))
        except (ValueError, RecursionError, BadInput):
            return self._redact(text)

    def _redact(self, text: str) -> str:
        """Remove the API key from the text, because servers quote the key when they reject it."""
        if len(self._key) >= _MIN_SECRET_LENGTH:
            for form in (self._key, self._key.replace("/", "\\/")):
                text = text.replace(form, "[key]")
        return clean_text(text)


@cache
def _load_sdk() -> SSLContext:
    """Import the SDK and load the certificates.

    This takes a second or more, so it is called in a thread to avoid blocking the worker's event loop.
    """
    import httpx2

    import_module("openai")
    return httpx2.create_ssl_context()


def _assembled(stream: str, sent: Prepared) -> str:
    """Return the reply that a stream adds up to, as JSON. One that cannot be read comes back as it is."""
    try:
        events, done = streams.read_events(stream)
    except (ValueError, RecursionError):
        return stream
    if sent.operation == "responses":
        return json.dumps(responses.join_events(events))
    tools = [tool["function"]["name"] for tool in sent.chat.get("tools", [])]
    return json.dumps(streams.join_chunks(events, tools, done=done))


def _without_unreadable_items(request: Request, error: ModelError) -> Request | None:
    """Drop the earlier reasoning if the server cannot read it, as after a change of account or region."""
    messages = responses.without_items(request.messages)
    if messages == request.messages or not _UNREADABLE_ITEMS.search(error.details["reply"]):
        return None
    return replace(request, messages=messages)


def _of_both(first: ModelError, second: ModelError, fallback: str) -> ModelError:
    """The error of a call that both models failed. It may pass if the fault of either may."""
    passing = [error for error in (second, first) if error.retryable]
    decisive = min(passing, key=lambda error: error.retry_after or 0, default=second)
    message = f"{first.message} The fallback model {fallback!r} failed too: {second.message}"
    both = ModelError(decisive.fault, message, decisive.details["reply"], retry_after=decisive.retry_after)
    both.address_in_doubt = second.address_in_doubt
    return both
