"""The parts of today's code that `Product` and the play use. `released.py` names those of release 0.1.0."""

from sagaplan.activities.planner_calls import progress_of as progress
from sagaplan.engine.commands import RecordResolution
from sagaplan.engine.core import Engine
from sagaplan.engine.decisions import Resolution
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Value
from sagaplan.plan.expr.environment import Environment
from sagaplan.planner import revisions
from sagaplan.planner.repair import UnusableReply
from sagaplan.store import ledger, resolutions
from sagaplan.store.event_log import append
from tests.released import driver

__all__ = ["PendingEvent", "UnusableReply", "append", "progress"]


class Driver(driver.Driver):
    def begin(self, salt, options, given, now):
        self.engine = Engine.begin(salt, RunOptions(**options), given=given, began=now, now=now)

    def decide(self, said):
        """Half of the edits cast no vote, which release 0.1.0 did not offer."""
        super().decide(said | {"verdict": "edit"} if said.get("args", {}).get("amount", 0) % 2 else said)

    def fill_in(self, command, results, open_value):
        return evaluate(
            driver.COMMAND.validate_python(command),
            self.engine.run.plan,
            Environment({}, results),
            open_value=open_value,
            pack_value=lambda data: Value(data=data),
        ).model_dump()


def revise(*arguments):
    plan, dropped = revisions.revise(*arguments)
    return plan, {"dropped": dropped}


def request(entry, holder, command):
    withdrawn, scopes = command.get("withdrawn", False), command.get("scopes", ())
    return ledger.ClaimRequest(entry, holder, "", 1, False, command["order"], withdrawn, scopes)


def fail(connection, request, error, unknown):
    return ledger.fail(connection, request, error, outcome_unknown=unknown, final=False)


def withdraw(connection, entry, order):
    return ledger.withdraw(connection, entry, "", order)


def record_resolution(connection, run, command):
    command = RecordResolution(**command)
    result = command.result if command.finding == "done" else None
    return resolutions.record(connection, run, command, result).model_dump()


def resolve_after_end(connection, run, resolution):
    return resolutions.resolve_after_end(connection, run, Resolution(**resolution))
