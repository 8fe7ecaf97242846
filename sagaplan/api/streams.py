"""Responses that last: they end when the work does, the client leaves or the caller is dismissed."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from sagaplan.api.service import Caller

_PING_SECONDS = 15


async def race(*contenders: Awaitable[Any]) -> None:
    """Run them until one ends, and raise what it raised."""
    tasks = [asyncio.ensure_future(contender) for contender in contenders]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, caller: Caller, messages: AsyncGenerator[str], *, cut_short: str = "") -> None:
        """`cut_short` is sent last if the messages were not all sent."""
        super().__init__(messages, headers={"X-Accel-Buffering": "no"})
        self._caller = caller
        self._messages = messages
        self._last = cut_short

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def relay() -> None:
            async with aclosing(self._messages):
                async for message in self._messages:
                    await write(message)
                    # Writing seldom waits, and a long backlog must not keep a client's leaving unheard.
                    await asyncio.sleep(0)
            self._last = ""

        async def ping() -> None:
            # Proxies close a connection that stays silent.
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await write(": ping\n\n")

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await race(relay(), ping(), self.listen_for_disconnect(receive), self._caller.dismissal())
        await write(self._last, more=False)
