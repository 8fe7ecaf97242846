"""What a worker and a client do with the store, for any release whose `parts` can be named."""

from functools import cache

from sqlalchemy import create_engine

from sagaplan import Toolbox
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Plan
from sagaplan.planner.drafting import Goal
from sagaplan.store import blobs, calls, ledger, retries, runs, tables

WRITES = {
    "book": {"undo": True},
    "book_gated": {"undo": True, "approval": True},
    "book_or_wire": {"undo": True, "fallback": "wire"},
    "send": {},
    "send_gated": {"approval": True, "fallback": "wire"},
    "wire": {},
}
DOWN = Failure(code="TOOL_FAILED", message="It is down.")


@cache
def toolbox():
    def call(job: str, amount: int = 0, item=None, uses=None):
        raise NotImplementedError("Only its signature is used.")

    tools = Toolbox("lineages")
    for name in ("look", "list", "quote"):
        tools.read(name=name)(call)
    for name, traits in WRITES.items():
        options = {"approval": traits.get("approval", False), "fallback": traits.get("fallback")}
        tool = tools.write(name=name, **options)(call)
        if traits.get("undo"):
            tool.compensate(lambda: None)
    return tools


@cache
def specs():
    return toolbox().specs()


@cache
def policies():
    return {name: spec.policy for name, spec in specs().items()}


@cache
def database():
    engine = create_engine("sqlite://")
    tables.metadata.create_all(engine)
    return engine


class Product:
    """One lineage's store, in a transaction that is never committed. Commands and events are JSON."""

    def __init__(self, parts):
        self.parts, self.connection = parts, database().connect()
        self.row, self.unrecorded, self.count = None, [], 0

    def close(self):
        self.connection.close()

    def start(self, options):
        self.row = runs.create(self.connection, self._row("run0", options))

    def retry(self):
        self.row = retries.open_retry(
            self.db, self.row.id, self._row(f"run{len(self.row.chain)}", self.row.model_dump()["terms"])
        )

    def _row(self, name, options):
        return runs.RunRow(id=name, salt=name, queue="lineages", fingerprint=name, terms=options)

    @property
    def db(self):
        """The connection, once the event log has caught up."""
        entries = [
            (self.count + number, self.parts.PendingEvent(**event))
            for number, event in enumerate(self.unrecorded)
        ]
        self.count, self.unrecorded = self.count + len(entries), []
        if entries:
            self.parts.append(self.connection, self.row.id, entries)
        return self.connection

    def opened(self, value):
        return blobs.opened(self.connection, value)

    def records(self):
        return {name: row.model_dump() for name, row in calls.rows(self.db, self.row.id).items()}

    def standing(self):
        return {entry.key for entry in ledger.standing(self.connection, self.row.chain)}

    def accept(self, plan, source):
        if not (earlier := retries.planned_ancestor(self.db, self.row)):
            return self._accepted(Plan.model_validate(plan), source)
        plan = Plan.model_validate(self.opened(earlier[1].plan))
        inheritance = retries.inherit(self.db, self.row, *earlier)
        return self._accepted(plan, earlier[1].source, inheritance=inheritance)

    def progress(self):
        return self.parts.progress(self.db, self.row)

    def revise(self, reply, progress, started):
        plan, more = self.parts.revise(reply, Goal("A goal"), progress, started, toolbox(), specs())
        return self._accepted(plan, "model", **more)

    def _accepted(self, plan, source, **more):
        stored = blobs.keep(self.connection, self.row.id, plan.document(), inline=0)
        accepted = {"plan": plan, "stored": stored, "policies": policies(), "inputs": Value(data={})}
        return {"action": "replan", "accepted": accepted | {"source": source} | more}

    def _entry(self, command):
        phase = "undo" if command["kind"] == "compensate" else "write"
        entry = ledger.Entry(key=command["key"], phase=phase, run=self.row.id, call=command["call"])
        entry.tool = command["tool"]
        if phase == "write":
            entry.args, entry.args_digest = Value(**command["args"]), digest(command["args"]["data"])
            entry.variant, entry.revision = command["variant"], command["revision"]
        elif "scope" in command:
            entry.scope = command["scope"]
        return entry

    def claim(self, command, dead=None):
        """Returns the request, and what the ledger says to it. Each order is good for one attempt."""
        self.count += 1
        request = self.parts.request(self._entry(command), f"holder{self.count}", command)
        return request, ledger.claim(self.connection, request, None, dead)

    def succeed(self, request, result):
        return ledger.succeed(self.connection, request, Value(data=result), {})

    def fail(self, request, unknown):
        return self.parts.fail(self.connection, request, DOWN, unknown)

    def withdraw(self, command):
        return self.parts.withdraw(self.connection, self._entry(command), command["order"])

    def record_resolution(self, command):
        if command["key"] is None:
            return {"value": command["result"]}
        return self.parts.record_resolution(self.connection, self.row.id, command)

    def resolve_after_end(self, resolution):
        return self.parts.resolve_after_end(self.db, self.row.id, resolution)
