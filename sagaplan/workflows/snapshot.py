"""Carrying a run's state over a continue-as-new. It goes through the store, so it may have any size.

A state of more than 1 MiB, once compressed, is saved in several activities. If workers are upgraded during
such a save and the new release needs fewer, the run stalls until a worker of the old release has finished it.
"""

import base64
import zlib

from temporalio import workflow

from sagaplan import messages
from sagaplan.engine import saved_state
from sagaplan.engine.state import RunState
from sagaplan.engine.values import handle_of
from sagaplan.messages import Chunk, RunRef
from sagaplan.plan.jsondata import encode
from sagaplan.workflows.internal_activities import internal_activity

_CHUNK = 1 << 20


async def save(ref: RunRef, run: RunState) -> list[str]:
    """Store the state in chunks, and return their handles."""
    text = base64.b64encode(zlib.compress(saved_state.dump(run), 1)).decode()
    chunks = [Chunk(run=ref, content=text[at : at + _CHUNK]) for at in range(0, len(text), _CHUNK)]
    handles = await _store(chunks)
    # If the workers were replaced during the save, the history has chunks of another release's text.
    if handles != [handle_of(encode(one.content)) for one in chunks] and workflow.patched("save-again"):
        handles = await _store(chunks)
    return handles


async def _store(chunks: list[Chunk]) -> list[str]:
    return [
        await internal_activity(messages.SAVE, one, str, summary="Save the run's state") for one in chunks
    ]


async def load(ref: RunRef, handles: list[str]) -> RunState:
    chunks = [Chunk(run=ref, content=handle) for handle in handles]
    texts = [
        await internal_activity(messages.LOAD, one, str, summary="Load the run's state") for one in chunks
    ]
    return saved_state.load(zlib.decompress(base64.b64decode("".join(texts))))
