"""Calls an OpenAI-compatible server.

The client retries, adapts its requests to what the server accepts, tries the fallback model, and records the
usage of each call.
"""

import asyncio
import json
import random
import time
from asyncio import sleep
from functools import cache
from importlib import import_module
from ssl import SSLContext
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from sagaplan.errors import BadInput
from sagaplan.llm.completions import error_from_status, join_chunks, read_reply, token_counts
from sagaplan.llm.dialect import Dialect
from sagaplan.llm.exchange import Meter, ModelError, Reply, Request, Usage
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import clean, clean_text

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_MIN_SECRET_LENGTH = 8
"""A shorter key is not redacted from replies, because local servers take placeholders such as "none"."""


class Model:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._key = settings.openai_api_key.get_secret_value() if settings.openai_api_key else "none"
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
                message = f"{first.message} The fallback model {fallback!r} failed too: {second.message}"
                raise ModelError(second.fault, message, second.details["reply"]) from None

    async def _ask_with_retries(self, name: str, request: Request, meter: Meter) -> Reply:
        dialect = self._dialects.setdefault(name, Dialect(name, self._settings))
        failures = 0
        while True:
            body = dialect.body(request)
            try:
                return read_reply(await self._send_metered(request, body, meter), body)
            except ModelError as error:
                # llama.cpp answers 500 to a schema that it cannot turn into a grammar.
                if error.fault in ("rejected", "overloaded") and dialect.learn(
                    request, body, error.details["reply"]
                ):
                    continue
                failures += 1
                await self._wait_to_retry(error, failures)

    async def _send_metered(self, request: Request, body: dict[str, Any], meter: Meter) -> dict[str, Any]:
        """Send one request, checking the budget before it and recording the usage after it."""
        client = await self._connect()
        await meter.admit(request.purpose)
        started = time.monotonic()
        try:
            completion = await self._send(client, clean(body))
        except Exception as error:
            # A server that was too slow has still done the work, and it bills for it.
            served = isinstance(error, ModelError) and error.fault == "timeout"
            await meter.record(
                Usage(str(body["model"]), 0, 0, time.monotonic() - started) if served else None
            )
            raise
        usage = Usage(str(body["model"]), *token_counts(completion), time.monotonic() - started)
        await meter.record(usage if completion.get("choices") or completion.get("usage") else None)
        return completion

    async def _wait_to_retry(self, error: ModelError, failures: int) -> None:
        """Wait before the next attempt, or raise if the call is not to be retried."""
        if not error.retryable or failures >= self._settings.model_attempts:
            raise error from None
        pause = error.retry_after
        if pause is None:
            pause = min(30.0, 0.25 * 2**failures) * random.uniform(0.75, 1.0)
        elif pause > self._settings.model_timeout:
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

    async def _send(self, client: "AsyncOpenAI", body: dict[str, Any]) -> dict[str, Any]:
        import httpx2
        import openai

        server = urlsplit(self._settings.openai_base_url or "").netloc.rpartition("@")[2]
        try:
            # The SDK's own timeout applies to each read, so a reply that trickles in would never reach it.
            async with asyncio.timeout(self._settings.model_timeout):
                text = await _post(client, body)
        except openai.APIStatusError as error:
            raise error_from_status(
                error.status_code, self._parse(error.response.text), error.response.headers
            ) from None
        except TimeoutError:
            raise ModelError(
                "timeout",
                f"The model at {server} gave no whole reply "
                f"in {format_duration(self._settings.model_timeout)}. "
                "Raise SAGAPLAN_MODEL_TIMEOUT, or check the server.",
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            why = self._redact(str(error.__cause__ or error)) or "the connection failed"
            raise ModelError(
                "unreachable", f"Cannot reach the model at {server} ({why}). Check OPENAI_BASE_URL."
            ) from None
        except openai.APIError as error:
            text = json.dumps({"error": error.body})
        except json.JSONDecodeError as error:
            text = error.doc
        if not isinstance(completion := self._parse(text), dict):
            raise ModelError(
                "malformed",
                f"The server at {server} did not answer with a chat completion in JSON. "
                "Check OPENAI_BASE_URL, which usually ends in /v1.",
                self._redact(text),
            )
        return completion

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

    import_module("openai.resources.chat")
    return httpx2.create_ssl_context()


async def _post(client: "AsyncOpenAI", body: dict[str, Any]) -> str:
    # The SDK sends `extra_body` as it is, which avoids its slow conversion of typed parameters.
    async with client.chat.completions.with_streaming_response.create(
        model=body["model"], messages=[], stream=body["stream"], extra_body=body
    ) as response:
        if not (body["stream"] and "event-stream" in response.headers.get("content-type", "")):
            return str(await response.text())
        stream: Any = await response.parse()
        chunks = [chunk.to_dict(warnings=False) async for chunk in stream if hasattr(chunk, "to_dict")]
        return json.dumps(join_chunks(chunks))
