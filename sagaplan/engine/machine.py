"""Every status in a run, and every legal move between statuses. No other module assigns a status.

Theory of operation
-------------------

A run has a root *scope*: a graph of steps with its own failure handling and compensation. The scope starts
a step once the steps that it needs have ended. A started step gets a *node*, and so does each item of a
`for_each`, each round of a loop and each tool call of a task. The node of a block opens a scope of its own,
and ends when that scope has. To its parent, a finished block with writes is one thing to compensate.

The engine does no I/O. A node that needs something done joins the ready queue, and the scheduler turns it
into one command. The command's outcome moves the node on, and so do decisions, resolutions and timers. A
node therefore has one status for "queued or in flight", and never more than one command outstanding.

Five lifecycles describe all of that, each with a table below:

- FORWARD is a node's way to its result.
- COMPENSATION is what becomes of a write afterwards. It is separate, so a finished write stays DONE
  while it is compensated, and a compensation that fails does not make it any less done.
- STEP is all that a scope needs to know of a step in order to schedule the others.
- STEP_ROLLBACK says whether a step's writes may be compensated yet. They wait for the steps that needed it.
- SCOPE is whether a scope goes forward, stops or rolls back.

Code names a trigger, and the table gives the next status. A move that is not in the table raises
`IllegalTransition`. In a test that is a failure. In a worker it fails the workflow task, so the run stands
still and loses nothing until the code is fixed.

Users see coarser statuses, and they read them from the store with no engine at hand. `step_status_after`
derives those from the events, for the store, the terminal, the chat and the metrics alike.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar, assert_never

from sagaplan.engine import events
from sagaplan.engine.events import Ending, RunEvent, RunStatus
from sagaplan.engine.ids import LOCKS, RUN

if TYPE_CHECKING:
    from sagaplan.engine.nodes.state import Node
    from sagaplan.engine.state import RunState, Scope, StepState

S = TypeVar("S", bound=StrEnum)


class IllegalTransition(RuntimeError):
    """A fault in the engine. No plan, signal or outcome should be able to cause it."""


class Trigger(StrEnum):
    START = auto()
    INHERIT = auto()
    LIST = auto()
    ITERATE = auto()
    GATHER = auto()
    BIND = auto()
    PREPARE = auto()
    STAGE = auto()
    ASK = auto()
    RUN = auto()
    LOCK = auto()
    ENTER = auto()
    LISTEN = auto()
    CALL_TOOLS = auto()
    CHECK = auto()
    SLEEP = auto()
    SUCCEED = auto()
    SKIP = auto()
    FAIL = auto()
    LOSE_OUTCOME = auto()
    FALL_BACK = auto()
    PAUSE = auto()
    PAUSE_UNKNOWN = auto()
    GIVE_UP = auto()
    QUEUE = auto()
    ABANDON = auto()
    DISMISS = auto()
    STOP = auto()
    ABORT = auto()
    ROLL_BACK = auto()
    REST = auto()
    END = auto()


class NodeStatus(StrEnum):
    CREATED = auto()
    LISTING = auto()
    """A `for_each` works out its list, or a loop whether there is another round."""
    ITERATING = auto()
    GATHERING = auto()
    """A `for_each` collects the results of its items."""
    BINDING = auto()
    """Its conditions are tested and its references filled in."""
    LOCKING = auto()
    """It waits for its locks."""
    PREPARING = auto()
    """Its arguments are made final, and its gate says whether a person must see them."""
    STAGED = auto()
    """It waits for the other items of its step, so that all their requests open together."""
    ASKING = auto()
    """Its approval or its question is open."""
    RUNNING = auto()
    CALLING_TOOLS = auto()
    """A task waits for the tool calls of its latest turn."""
    IN_BLOCK = auto()
    """A block waits for its scope to end."""
    LISTENING = auto()
    """A `receive` waits for its value."""
    CHECKING = auto()
    """A poll tests its `until`."""
    SLEEPING = auto()
    PAUSED = auto()
    """It failed with no effect, and waits for a resolution."""
    PAUSED_UNKNOWN = auto()
    """It is a write that may have had an effect, and waits for a resolution."""
    DONE = auto()
    SKIPPED = auto()
    FAILED = auto()
    UNKNOWN = auto()
    """It has ended for its scope, but a rollback may still ask a person what happened."""


T, N = Trigger, NodeStatus

_ENDS = {T.SKIP: N.SKIPPED, T.FAIL: N.FAILED, T.PAUSE: N.PAUSED}
_CALL_ENDS = {**_ENDS, T.FALL_BACK: N.BINDING}

FORWARD: Mapping[NodeStatus, Mapping[Trigger, NodeStatus]] = {
    N.CREATED: {
        T.BIND: N.BINDING,
        T.LIST: N.LISTING,
        # A retry goes on over the list that it was handed, and takes over finished writes.
        T.ITERATE: N.ITERATING,
        T.INHERIT: N.DONE,
        # The model has already given the arguments of a task's tool call.
        T.PREPARE: N.PREPARING,
        T.RUN: N.RUNNING,
    },
    N.LISTING: {T.ITERATE: N.ITERATING, T.GATHER: N.GATHERING, **_ENDS},
    N.ITERATING: {T.LIST: N.LISTING, T.GATHER: N.GATHERING, T.SKIP: N.SKIPPED, T.FAIL: N.FAILED},
    N.GATHERING: {T.SUCCEED: N.DONE, **_ENDS},
    N.BINDING: {T.LOCK: N.LOCKING, T.PREPARE: N.PREPARING, T.RUN: N.RUNNING, T.SUCCEED: N.DONE, **_CALL_ENDS},
    N.LOCKING: {T.PREPARE: N.PREPARING, T.RUN: N.RUNNING, T.SKIP: N.SKIPPED},
    N.PREPARING: {T.STAGE: N.STAGED, T.RUN: N.RUNNING, T.BIND: N.BINDING, **_CALL_ENDS},
    N.STAGED: {T.ASK: N.ASKING, T.SKIP: N.SKIPPED},
    N.ASKING: {T.ASK: N.ASKING, T.RUN: N.RUNNING, T.SUCCEED: N.DONE, **_ENDS},
    N.RUNNING: {
        # A call starts over if its tool has been given another policy.
        T.BIND: N.BINDING,
        T.SUCCEED: N.DONE,
        T.CHECK: N.CHECKING,
        T.SLEEP: N.SLEEPING,
        T.CALL_TOOLS: N.CALLING_TOOLS,
        T.ENTER: N.IN_BLOCK,
        T.LISTEN: N.LISTENING,
        T.LOSE_OUTCOME: N.UNKNOWN,
        T.PAUSE_UNKNOWN: N.PAUSED_UNKNOWN,
        **_CALL_ENDS,
    },
    N.CALLING_TOOLS: {T.RUN: N.RUNNING, **_ENDS},
    N.IN_BLOCK: {T.SUCCEED: N.DONE, **_CALL_ENDS},
    N.LISTENING: {T.RUN: N.RUNNING, T.SKIP: N.SKIPPED},
    N.CHECKING: {T.SUCCEED: N.DONE, T.SLEEP: N.SLEEPING, **_CALL_ENDS},
    N.SLEEPING: {T.RUN: N.RUNNING, T.SUCCEED: N.DONE, T.SKIP: N.SKIPPED},
    N.PAUSED: {
        T.LIST: N.LISTING,
        T.GATHER: N.GATHERING,
        T.BIND: N.BINDING,
        T.RUN: N.RUNNING,
        T.ENTER: N.IN_BLOCK,
        T.SUCCEED: N.DONE,
        T.GIVE_UP: N.FAILED,
    },
    N.PAUSED_UNKNOWN: {
        T.RUN: N.RUNNING,
        T.SUCCEED: N.DONE,
        T.FALL_BACK: N.BINDING,
        T.FAIL: N.FAILED,
        T.GIVE_UP: N.UNKNOWN,
    },
    N.UNKNOWN: {T.PAUSE_UNKNOWN: N.PAUSED_UNKNOWN, T.SUCCEED: N.DONE, T.FAIL: N.FAILED},
    N.DONE: {},
    N.SKIPPED: {},
    N.FAILED: {},
}

DISPATCHED = frozenset({N.LISTING, N.GATHERING, N.BINDING, N.PREPARING, N.RUNNING, N.CHECKING})
"""In these a node is in the ready queue, or has the command that it got there."""
ENDED = frozenset({N.DONE, N.SKIPPED, N.FAILED, N.UNKNOWN})
OUTCOME_UNKNOWN = frozenset({N.UNKNOWN, N.PAUSED_UNKNOWN})

RETRY_FROM: Mapping[NodeStatus, Trigger] = {
    N.LISTING: T.LIST,
    N.GATHERING: T.GATHER,
    N.BINDING: T.BIND,
    N.PREPARING: T.BIND,
    N.ASKING: T.BIND,
    N.RUNNING: T.RUN,
    N.CALLING_TOOLS: T.RUN,
    N.CHECKING: T.RUN,
}
"""Where a person's `retry` takes a paused node, by the status in which it failed."""


class CompensationStatus(StrEnum):
    IDLE = auto()
    QUEUED = auto()
    RUNNING = auto()
    PAUSED = auto()
    """The compensation failed, and waits for a resolution."""
    COMPENSATED = auto()
    ABANDONED = auto()
    """A person has taken the call over, so it is never compensated."""
    NOT_NEEDED = auto()
    """A person found that the write never happened."""


C = CompensationStatus

COMPENSATION: Mapping[CompensationStatus, Mapping[Trigger, CompensationStatus]] = {
    C.IDLE: {T.QUEUE: C.QUEUED, T.ABANDON: C.ABANDONED},
    C.QUEUED: {T.RUN: C.RUNNING},
    C.RUNNING: {T.SUCCEED: C.COMPENSATED, T.PAUSE: C.PAUSED},
    C.PAUSED: {T.RUN: C.RUNNING, T.SUCCEED: C.COMPENSATED, T.ABANDON: C.ABANDONED, T.DISMISS: C.NOT_NEEDED},
    C.COMPENSATED: {},
    C.ABANDONED: {},
    C.NOT_NEEDED: {},
}


class StepPhase(StrEnum):
    PENDING = auto()
    INHERITED = auto()
    """An earlier run finished it. It still takes its turn, so that the steps after it keep their order."""
    STARTED = auto()
    SUCCEEDED = auto()
    SKIPPED = auto()
    FAILED = auto()
    """It failed, or it was skipped because of a failure."""


P = StepPhase

STEP: Mapping[StepPhase, Mapping[Trigger, StepPhase]] = {
    P.PENDING: {T.START: P.STARTED, T.INHERIT: P.INHERITED, T.SKIP: P.SKIPPED, T.FAIL: P.FAILED},
    P.INHERITED: {T.SUCCEED: P.SUCCEEDED, T.FAIL: P.FAILED},
    P.STARTED: {T.SUCCEED: P.SUCCEEDED, T.SKIP: P.SKIPPED, T.FAIL: P.FAILED},
    P.SUCCEEDED: {},
    P.SKIPPED: {},
    P.FAILED: {},
}


class RollbackPhase(StrEnum):
    BLOCKED = auto()
    OPEN = auto()
    """The steps that needed it are cleared, so its own writes are being compensated."""
    CLEARED = auto()


R = RollbackPhase

STEP_ROLLBACK: Mapping[RollbackPhase, Mapping[Trigger, RollbackPhase]] = {
    R.BLOCKED: {T.ROLL_BACK: R.OPEN},
    R.OPEN: {T.END: R.CLEARED},
    R.CLEARED: {},
}


class ScopeStatus(StrEnum):
    ACTIVE = auto()
    STOPPING = auto()
    """It starts nothing new, and will keep its writes."""
    ABORTING = auto()
    """It starts nothing new, and will roll back once its running writes have ended."""
    ROLLING_BACK = auto()
    DORMANT = auto()
    """A block's scope that has writes and does nothing. It has ended, or a retry has yet to start it."""
    ENDED = auto()


SCOPE: Mapping[ScopeStatus, Mapping[Trigger, ScopeStatus]] = {
    ScopeStatus.ACTIVE: {
        T.STOP: ScopeStatus.STOPPING,
        T.ABORT: ScopeStatus.ABORTING,
        T.INHERIT: ScopeStatus.DORMANT,
    },
    ScopeStatus.STOPPING: {T.REST: ScopeStatus.DORMANT, T.END: ScopeStatus.ENDED},
    ScopeStatus.DORMANT: {T.START: ScopeStatus.ACTIVE, T.ABORT: ScopeStatus.ABORTING},
    ScopeStatus.ABORTING: {T.ROLL_BACK: ScopeStatus.ROLLING_BACK},
    ScopeStatus.ROLLING_BACK: {T.END: ScopeStatus.ENDED},
    ScopeStatus.ENDED: {},
}


def _next(table: Mapping[S, Mapping[Trigger, S]], status: S, trigger: Trigger, subject: object) -> S:
    if trigger not in table[status]:
        raise IllegalTransition(f"{subject} cannot {trigger} while it is {status}.")
    return table[status][trigger]


def move(node: "Node", trigger: Trigger) -> None:
    node.status = _next(FORWARD, node.status, trigger, node.path)


def move_compensation(node: "Node", trigger: Trigger) -> None:
    node.compensation = _next(COMPENSATION, node.compensation, trigger, f"The compensation of {node.path}")


def move_step(step: "StepState", trigger: Trigger) -> None:
    step.phase = _next(STEP, step.phase, trigger, "A step")


def move_step_rollback(step: "StepState", trigger: Trigger) -> None:
    step.rollback = _next(STEP_ROLLBACK, step.rollback, trigger, "The rollback of a step")


def move_scope(scope: "Scope", trigger: Trigger) -> None:
    scope.status = _next(SCOPE, scope.status, trigger, "A scope")


ENDINGS: tuple[Ending, ...] = ("completed", "failed", "cancelled")


def update_run_status(run: "RunState") -> bool:
    """Give the run the status that follows from its state. Returns whether that is a change."""
    before, run.status = run.status, _run_status(run)
    return run.status != before


def _run_status(run: "RunState") -> RunStatus:
    root = run.root
    if root.ending and root.status is ScopeStatus.ENDED:
        return root.ending
    if run.attention and not run.busy.keys() - {LOCKS}:
        return "needs_attention"
    if root.ending:
        return "running" if root.status is ScopeStatus.STOPPING else "compensating"
    if run.busy.get(RUN) in ("accept", "consult"):
        return "planning"
    return "running" if run.busy or run.sleepers or run.locks.waiting else "waiting"


def run_status_after(status: RunStatus, event: RunEvent) -> RunStatus:
    """The run's status as users see it, once an event is in its log."""
    if isinstance(event, events.RunStatusChanged | events.RunEnded):
        return event.status
    # Only a Temporal reset makes a run go on after its end.
    return "running" if status in ENDINGS else status


StepStatus = Literal[
    "pending",
    "waiting",
    "running",
    "done",
    "failed",
    "unknown",
    "skipped",
    "compensating",
    "compensated",
    "compensation_failed",
]


def step_status_after(event: RunEvent) -> StepStatus | None:
    """The status, as users see it, in which an event leaves its call. None if it changes no status."""
    match event:
        case events.RequestOpened() | events.CallbackAwaited():
            return "waiting"
        case events.RequestClosed():
            return "pending" if event.closure == "approved" else None
        case events.StepStarted() | events.StepPolled() | events.StepDegraded():
            return "running"
        case events.StepDone():
            return "done"
        case events.StepFailed():
            return "failed"
        case events.StepUnknown():
            return "unknown"
        case events.StepSkipped():
            return "skipped"
        case events.CompensationStarted():
            return "compensating"
        case events.StepCompensated():
            return "compensated"
        case events.CompensationFailed():
            return "compensation_failed"
        case (
            events.RunStarted()
            | events.RunStatusChanged()
            | events.RunEnded()
            | events.PlanAccepted()
            | events.PlanConfirmed()
            | events.RollbackStarted()
            | events.BlockRollbackStarted()
            | events.ItemLeftOut()
            | events.LockAwaited()
            | events.LockAcquired()
            | events.AttentionNeeded()
            | events.AttentionWithdrawn()
            | events.DecisionReceived()
            | events.ResolutionReceived()
        ):
            return None
        case _:
            assert_never(event)


class Shown(Protocol):
    status: StepStatus


def follow(call: Shown, event: RunEvent) -> None:
    """Give a call's record the status that an event leaves it in."""
    call.status = step_status_after(event) or call.status


def follow_items(step: Shown, statuses: Collection[StepStatus]) -> None:
    """Show a `for_each` as waiting while that is all that its items do."""
    if step.status == "running" and "waiting" in statuses and "running" not in statuses:
        step.status = "waiting"


def follow_lock(call: Shown) -> None:
    """Show a call as waiting while it is in line for a lock."""
    if call.status in ("pending", "running"):
        call.status = "waiting"


def follow_block(
    block: Shown, statuses: Collection[StepStatus], activities: Collection[StepStatus], *, rolls_back: bool
) -> None:
    """Show what a block's parts are doing. `activities` counts a compensation as running or waiting."""
    if block.status == "done" and "compensating" in statuses:
        block.status = "compensating"
    elif block.status == "done" and "compensation_failed" in statuses:
        block.status = "compensation_failed"
    elif block.status == "running" and rolls_back:
        block.status = "compensating"
    else:
        follow_items(block, activities)
