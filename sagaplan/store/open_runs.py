"""The limit on the runs that one token's name may have open."""

from typing import get_args

from sqlalchemy import Connection, func, select

from sagaplan.engine.events import RunStatus
from sagaplan.engine.machine import ENDINGS
from sagaplan.errors import Refused
from sagaplan.store.runs import RunRow
from sagaplan.store.tables import runs, tokens

# Named one by one, so that the index skips the runs that have ended.
_OPEN = [status for group in get_args(RunStatus) for status in get_args(group) if status not in ENDINGS]


def refuse_excess(connection: Connection, new: RunRow, limit: int) -> None:
    """Call it in the transaction that adds the run, which the refusal then rolls back."""
    name = new.options.actor.name
    # The lock makes the starts of one name take turns, also on different servers.
    owned = select(tokens.c.hash).where(tokens.c.name == name).order_by(tokens.c.hash).with_for_update()
    if not connection.execute(owned).all():
        return
    others = select(func.count()).where(runs.c.status.in_(_OPEN), runs.c.actor == name, runs.c.id != new.id)
    if connection.execute(others).scalar_one() >= limit:
        raise Refused(
            f"{name} has reached the limit of {limit:,} open runs, so this one was not started. Try again "
            "when one has ended, or cancel one. An operator can raise SAGAPLAN_MAX_OPEN_RUNS.",
            code="TOO_MANY_RUNS",
            details={"limit": limit},
        )
