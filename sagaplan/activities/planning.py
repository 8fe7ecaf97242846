"""Consulting the planner about a run."""

from sagaplan.activities.services import Services
from sagaplan.engine.commands import Consult, Outcome
from sagaplan.messages import RunRef


async def consult(services: Services, run: RunRef, command: Consult) -> Outcome:
    """Returns a `Ruling` (see `accepting.ruling_for`). A SagaplanError, bar StoreAway, is giving up."""
    raise NotImplementedError
