"""A run's state as JSON, for continue-as-new. A later release may be the one that loads it."""

import json

from pydantic import TypeAdapter

from sagaplan.engine import legacy
from sagaplan.engine.state import RunState

_STATE = TypeAdapter(RunState)


def dump(run: RunState) -> bytes:
    return _STATE.dump_json(run)


def load(saved: bytes) -> RunState:
    return _STATE.validate_python(legacy.upgrade_state(json.loads(saved)))
