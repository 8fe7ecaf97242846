"""Stopping Temporal's workers, which by themselves keep trying for minutes to reach a server that is away."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

log = logging.getLogger("sagaplan.worker")

_LOOK_SECONDS = 1
_PATIENCE = timedelta(seconds=5)
# Any other error is an answer. An API key may not be allowed to ask, for example.
_SILENCE = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)


async def shut_down(workers: Sequence[Worker]) -> None:
    """Returns once they have stopped, or once Temporal is found to be away. They take nothing new."""
    stopping = [asyncio.create_task(worker.shutdown()) for worker in workers]
    away = asyncio.create_task(_until_away(workers[0].client))
    try:
        while (left := [task for task in stopping if not task.done()]) and not away.done():
            await asyncio.wait([*left, away], return_when=asyncio.FIRST_COMPLETED)
        if left:
            log.warning("Temporal does not answer, so only running writes are waited for.")
    finally:
        for task in (*stopping, away):
            task.cancel()


async def _until_away(client: Client) -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            await client.service_client.check_health(timeout=_PATIENCE)
        except RPCError as error:
            if error.status in _SILENCE:
                return
