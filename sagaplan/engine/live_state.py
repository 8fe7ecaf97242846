"""A copy of a live run's state, which a workflow gives in answer to a query."""

import base64
import zlib

from pydantic import BaseModel

from sagaplan.engine import saved_state
from sagaplan.engine.commands import Command
from sagaplan.engine.core import Engine

STATE_QUERY = "sagaplan.state"


class LiveState(BaseModel, frozen=True):
    packed: str
    in_flight: list[Command]

    @classmethod
    def of(cls, engine: Engine) -> "LiveState":
        packed = base64.b64encode(zlib.compress(saved_state.dump(engine.run), 1)).decode()
        return cls(packed=packed, in_flight=list(engine.in_flight.values()))

    def engine(self) -> Engine:
        """A new engine in that state. What it does has no effect on the run."""
        engine = Engine(saved_state.load(zlib.decompress(base64.b64decode(self.packed))))
        engine.in_flight = {command.call: command for command in self.in_flight}
        return engine
