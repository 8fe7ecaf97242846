"""All that the engine has only for the sake of runs that an earlier release began.

The engine cannot call `workflow.patched`, so it is patched by editions of its rules. `RunState.rules` is the
edition that a run began with, and the run keeps it for life. Name a new behaviour as a `Rule`, give its
edition in `EDITION_OF`, and branch on `run.follows`.

All the rules of one release share an edition and a patch. For the first new rule after a release, raise
`RULES`, and add a patch like `rules-2` where `workflows/run.py` begins a run. Once no open run is older than
a patch, replace the call with `workflow.deprecate_patch` and delete the old branch. Remove that call a
release later. Old workers cannot replay a new patch, so all the workers of a queue are replaced together.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from sagaplan.engine.saga import Saga
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import Step, rewrite
from sagaplan.plan.source import Place

Json = dict[str, Any]

RULES = 2
"""The edition of the rules that a new run gets. Release 0.1.0 had edition 1."""


class Rule(Enum):
    """A rule that changes a run's commands or events. An older run does without it, so that it replays."""

    ONE_SAGA = auto()
    """A run keeps what its retry needs to know, and a revision keeps what an earlier run finished."""
    REPEAT_IS_FINAL = auto()
    """No fallback takes over a write that was refused as a repeat."""
    EDITS_FOLLOW_ARGUMENTS = auto()
    """An approved edit holds for each fallback that takes the argument. Any other ends with its request."""
    LEDGER_HEARS_RESOLUTIONS = auto()
    """Each resolution of a write is checked against the ledger, which also notes what was done by hand."""
    WITHDRAWAL_IS_COMPLETE = auto()
    """A call that is withdrawn leaves `attention`, and makes no new write."""
    BOUNDED_WORKFLOW_TASKS = auto()
    """One workflow task evaluates only so much, and leaves the rest to an activity."""
    TASKS_CARRY_BINDINGS = auto()
    """A task's turn says what its references stand for."""
    ROLES_FROM_DATA = auto()
    """References in the `roles` of an `ask` are filled in."""


EDITION_OF = dict.fromkeys(Rule, 2)


def with_plain_roles(plan: Plan) -> Plan:
    """The plan as release 0.1.0 read it, where what looks like a reference in `roles` is text."""

    def escaped(step: Step, _: Place) -> Step:
        return step.model_copy(update={"roles": [role.replace("${", "$${") for role in step.roles]})

    return plan.model_copy(update={"steps": rewrite(plan.steps, escaped)})


def saga_of(revisions: Iterable[tuple[int, Json]], compensated: Iterable[int]) -> Saga:
    """Work out the saga of runs that did not record one, erring towards asking the planner again.

    `revisions` has the number and the plan of each, oldest first. `compensated` has the revision numbers of
    the compensated writes.
    """
    generation = 0
    steps: dict[str, tuple[Json, int]] = {}
    for number, plan in revisions:
        generation += number > 0
        steps = {
            step["id"]: old if (old := steps.get(step["id"])) and old[0] == step else (step, generation)
            for step in plan["steps"]
        }
    origins = {name: origin for name, (_, origin) in steps.items() if origin}
    return Saga(generation=generation, origins=origins).outdated_after(min(compensated, default=generation))


_STATUS_BY_STAGE = {
    "list": "listing",
    "items": "iterating",
    "gather": "gathering",
    "bind": "binding",
    "prepare": "preparing",
    "staged": "staged",
    "person": "asking",
    "run": "running",
    "tools": "calling_tools",
    "until": "checking",
    "sleep": "sleeping",
}
_UNCHANGED = (
    *("salt", "began", "now", "status", "accepted", "revision"),
    *("ready", "busy", "outbox", "stops", "alarms", "sleepers", "finished"),
    *("requests", "open_requests", "review", "attention", "tool_calls", "writes_ended", "worked"),
)


def upgrade_state(state: Json) -> Json:
    """Bring a saved state up to today's version. That of release 0.1.0 has no `version`."""
    return state if "version" in state else _from_version_1(state)


def _from_version_1(old: Json) -> Json:
    """Version 1 had no scope, and one record with every field for each kind of call."""
    written = {step["id"]: step for step in old["accepted"]["plan"]["steps"]} if old["accepted"] else {}
    return {name: old[name] for name in _UNCHANGED} | {
        "options": old["terms"],
        "planner_call": old["consult"],
        "events": old["facts"],
        "root": _scope(old, written),
        "startable": old["startable"],
        "iterating": old["spreading"],
        "staged": {name: old["steps"][name]["staged"] for name in old["staging"]},
        "compensation_queue": old["undo_queue"],
        "nodes": {
            name: _node(old, call, written.get(call["step"], {})) for name, call in old["calls"].items()
        },
    }


def _scope(old: Json, written: Json) -> Json:
    status = "active"
    if old["status"] == old["ending"]:
        status = "ended"
    elif old["undoing"] is not None:
        status = "rolling_back"
    elif old["ending"]:
        status = "aborting" if old["must_undo"] else "stopping"
    return {name: old[name] for name in ("unended", "ending", "error", "write_failed", "result")} | {
        "status": status,
        "steps": {name: _step(step, written[name]) for name, step in old["steps"].items()},
        "rollback_revision": old["undoing"] or 0,
    }


def _step(step: Json, written: Json) -> Json:
    if step["ended"]:
        phase = "succeeded" if step["has_result"] else "failed" if step["failed"] else "skipped"
    else:
        phase = "inherited" if step["inherited"] else "started" if step["started"] else "pending"
    resumed = phase == "pending" and (step["items"] or step["kept"])
    return {
        name: step[name]
        for name in ("revision", "waiting_for", "tools_done", "writes", "blockers", "unsettled")
    } | {
        "phase": phase,
        "resumed": _for_each(step, written) if resumed else None,
        "rollback": "blocked" if step["undo"] == "held" else step["undo"],
    }


def _for_each(step: Json, written: Json) -> Json:
    fields = {name: step[name] for name in ("items", "count", "next", "live", "kept", "halted", "error")}
    return fields | {"kind": "for_each", "tool": written.get("tool")}


def _node(old: Json, call: Json, written: Json) -> Json:
    same = ("variant", "args", "result", "error", "started", "attempts", "withdrawn", "request", "decisions")
    return {name: call[name] for name in (*same, "resolution")} | {
        "path": call["id"],
        "detail": _detail(old, call, written),
        "status": _status(call),
        "compensation": _compensation(old, call),
        "args_digest": call["digest"],
        "failed_in": _STATUS_BY_STAGE.get(call["failed_in"]),
        "requests_made": call["asked"],
    }


def _detail(old: Json, call: Json, written: Json) -> Json:
    if call["id"] == call["step"] and "for_each" in written:
        return _for_each(old["steps"][call["step"]], written)
    if call["tool"]:
        return {name: call[name] for name in ("tool", "prepared", "edits", "spent", "salt")} | {
            "kind": "tool",
            "retries_ordered": call["order"],
            "compensation_retries_ordered": call["undo_order"],
            "write_number": call["ended"],
            "task_turns": call["turn"],
        }
    if call["variant"]:
        return {"kind": "value"}
    if "task" in written:
        return {
            "kind": "task",
            "turns": call["turn"],
            "turns_before_retry": call["spent"],
            "awaited": call["awaited"],
        }
    return {"kind": "ask"} if "ask" in written else {"kind": "wait", "seconds": written["wait"]}


def _status(call: Json) -> str:
    if call["stage"] in _STATUS_BY_STAGE:
        return _STATUS_BY_STAGE[call["stage"]]
    if call["stage"] == "attention" and call["failed_in"] != "undo":
        return "paused_unknown" if call["effect"] == "unknown" else "paused"
    if call["effect"] != "none":
        # Of a compensated write, version 1 did not keep whether it was done or unknown. It no longer matters.
        return "unknown" if call["effect"] == "unknown" else "done"
    return "done" if call["result"] else "failed" if call["error"] else "skipped"


def _compensation(old: Json, call: Json) -> str:
    if call["effect"] == "undone":
        return "compensated"
    if call["abandoned"]:
        return "abandoned"
    if call["stage"] == "undo":
        return "running" if call["id"] in old["busy"] else "queued"
    return "paused" if call["stage"] == "attention" and call["failed_in"] == "undo" else "idle"
