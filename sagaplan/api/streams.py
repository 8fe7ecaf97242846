"""Streaming responses.

A stream ends when its messages do, the client disconnects, the server stops or the caller's access ends.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from sagaplan.api.service import Caller

_PING_SECONDS = 15


async def race(*awaitables: Awaitable[Any]) -> None:
    """Run the awaitables until one finishes, cancel the others, and raise its exception if it has one."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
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

    def __init__(
        self, caller: Caller, messages: AsyncGenerator[str], *, interrupted_message: str = ""
    ) -> None:
        """`interrupted_message` is sent last if the stream ends before all the messages were sent."""
        super().__init__(messages, headers={"X-Accel-Buffering": "no"})
        self._caller = caller
        self._messages = messages
        self._final_message = interrupted_message

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def relay() -> None:
            async with aclosing(self._messages):
                async for message in self._messages:
                    await write(message)
                    # A write rarely yields to the event loop, so without this a long backlog would keep a
                    # disconnect from being noticed.
                    await asyncio.sleep(0)
            self._final_message = ""

        async def ping() -> None:
            # Proxies close a connection that stays silent.
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await write(": ping\n\n")

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await race(
            relay(),
            ping(),
            self.listen_for_disconnect(receive),
            self._caller.wait_for_shutdown_or_revocation(),
        )
        await write(self._final_message, more=False)
