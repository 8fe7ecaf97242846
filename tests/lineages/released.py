"""The parts of release 0.1.0, as in `today.py`. This module can be imported only under that release."""

# ruff: noqa: I001 (it imports modules that only the release has)

import sys
from pathlib import Path

from sagaplan.activities.planning import _progress as progress
from sagaplan.engine.events import Fact as PendingEvent
from sagaplan.engine.decisions import Resolution
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.values import Value
from sagaplan.planner import revising
from sagaplan.planner.repair import Unusable as UnusableReply
from sagaplan.store import closing, ledger
from sagaplan.store.journal import append

sys.path.append(str(Path(__file__).parents[1] / "released"))
from record_engine import COMMAND, ReleasedDriver

__all__ = ["PendingEvent", "UnusableReply", "append", "progress"]


class Driver(ReleasedDriver):
    def fill_in(self, command, results, open_value):
        return evaluate(
            COMMAND.validate_python(command),
            self.engine.run.graph,
            results | {"inputs": {}},
            open_value=open_value,
            seal=lambda data: Value(data=data),
        ).model_dump()


def revise(*arguments):
    return revising.revise(*arguments), {}


def request(entry, holder, command):
    return ledger.Ticket(entry, holder, "", 1, False, command["order"])


def fail(connection, request, error, unknown):
    return ledger.fail(connection, request, error, doubt=unknown, final=False)


def withdraw(connection, entry, order):
    return ledger.withdraw(connection, entry, "")


def record_resolution(connection, run, command):
    finding = command["finding"]
    result = command["result"] if finding == "done" else None
    known = {name: command[name] for name in ("key", "call", "tool", "variant", "args", "prepared")}
    entry = ledger.Entry(phase="undo" if finding == "undone" else "write", run=run, result=result, **known)
    ledger.settle(connection, entry, happened=finding != "no_effect")
    return {"value": result}


def resolve_after_end(connection, run, resolution):
    return closing.settle_afterwards(connection, run, Resolution(**resolution))
