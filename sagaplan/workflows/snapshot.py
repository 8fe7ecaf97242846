"""Carrying a run's state over a continue-as-new. It goes through the store, so it may have any size."""

import base64
import zlib

from pydantic import TypeAdapter

from sagaplan import messages
from sagaplan.engine.state import RunState
from sagaplan.messages import Chunk, RunRef
from sagaplan.workflows.internal_activities import internal_activity

_STATE = TypeAdapter(RunState)
_CHUNK = 1 << 20


async def save(ref: RunRef, run: RunState) -> list[str]:
    text = base64.b64encode(zlib.compress(_STATE.dump_json(run, by_alias=True), 1)).decode()
    chunks = [Chunk(run=ref, content=text[at : at + _CHUNK]) for at in range(0, len(text), _CHUNK)]
    return [
        await internal_activity(messages.SAVE, chunk, str, summary="Save the run's state") for chunk in chunks
    ]


async def load(ref: RunRef, handles: list[str]) -> RunState:
    chunks = [Chunk(run=ref, content=handle) for handle in handles]
    texts = [
        await internal_activity(messages.LOAD, chunk, str, summary="Load the run's state") for chunk in chunks
    ]
    return _STATE.validate_json(zlib.decompress(base64.b64decode("".join(texts))))
