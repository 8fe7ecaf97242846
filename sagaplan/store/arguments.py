"""The final arguments that a call has had so far."""

from typing import Any

from sqlalchemy import Connection, select

from sagaplan.store import blobs
from sagaplan.store.tables import ledger, requests


def shown(connection: Connection, run: str, call: str) -> dict[str, Any]:
    """Those of the call's open request, if it has one."""
    query = select(requests.c.args).where(
        requests.c.run == run, requests.c.step == call, requests.c.closed.is_(None)
    )
    return blobs.opened(connection, connection.scalar(query)) or {}


def attempted(connection: Connection, key: str) -> dict[str, Any]:
    """Those of the write's latest attempt, if it has made one."""
    query = select(ledger.c.args).where(ledger.c.key == key, ledger.c.phase == "write")
    return blobs.opened(connection, connection.scalar(query)) or {}
