"""One model call of a `task` step."""

from sagaplan.activities.services import Services
from sagaplan.engine.commands import Outcome, Think
from sagaplan.messages import RunRef


async def think(services: Services, run: RunRef, command: Think) -> Outcome:
    """Returns a `Turn`. A SagaplanError, bar StoreAway, fails the step."""
    raise NotImplementedError
