"""Reading signals. Whatever is sent, the run records what it made of it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from pydantic import ValidationError
from temporalio.common import RawValue

from sagaplan.engine.core import Engine
from sagaplan.engine.decisions import SIGNAL_BYTES, Decision, Resolution, refusal
from sagaplan.errors import BadInput
from sagaplan.messages import WAKE, Signal, SignalName
from sagaplan.plan import limits
from sagaplan.plan.jsondata import clean, clean_text


def receive(name: str, arguments: Sequence[RawValue]) -> Signal:
    if name not in (*get_args(SignalName), WAKE):
        return Signal(name=name[:50], fault="the signals are `decide` and `resolve`")
    if len(arguments) != 1:
        return Signal(name=name, fault="it takes one JSON object")
    data = arguments[0].payload.data
    if len(data) > SIGNAL_BYTES:
        return Signal(name=name, fault=f"it is over the limit of {SIGNAL_BYTES:,} bytes")
    return Signal(name=name, text=data.decode(errors="replace"))


def deliver(engine: Engine, signal: Signal) -> None:
    if signal.name == WAKE:
        with suppress(ValueError, RecursionError):
            call = json.loads(signal.text or "null")
            engine.wake(call if isinstance(call, str) else None)
        return
    data: Any = None
    fault = signal.fault
    message: Decision | Resolution | None = None
    try:
        if not fault:
            data = clean(json.loads(signal.text), limits.NESTING)
            message = (Decision if signal.name == "decide" else Resolution).model_validate(data)
    except ValidationError as error:
        fault = "; ".join(f"{'.'.join(map(str, one['loc'])):.60}: {one['msg']}" for one in error.errors()[:3])
    except (ValueError, RecursionError, BadInput):
        fault = "it is not JSON, or nests too deeply"
    if isinstance(message, Decision):
        engine.decide(message)
    elif message:
        engine.resolve(message)
    else:
        sender_id = None
        with suppress(TypeError, KeyError):
            sender_id = clean_text(str(data["id"]))[:200]
        finding = refusal("MALFORMED_DECISION", f"The signal {signal.name!r} cannot be read: {fault}.")
        engine.refuse("resolution" if signal.name == "resolve" else "decision", sender_id, finding)
