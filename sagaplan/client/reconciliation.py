"""Bringing an open run's row in line with Temporal, and saying what the run is blocked on."""

import asyncio
import json
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType, WorkflowExecutionStatus
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    DescribeWorkflowExecutionRequest,
    DescribeWorkflowExecutionResponse,
)

from sagaplan.client.launcher import launch
from sagaplan.client.session import RPC_TIMEOUT, NoWorkflow, Session, temporal_errors
from sagaplan.engine.machine import ENDINGS
from sagaplan.engine.values import Failure
from sagaplan.errors import SetupError
from sagaplan.messages import CLOSED_STATUSES, MODEL_WAIT, STORE_MISMATCH, WAKE, queues_beside
from sagaplan.store import locks, runs, termination
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.runs import RunRow

_RUNNING = (
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING,
    WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW,
)
_POLL_SECONDS = 75
"""A live worker renews its long poll every minute."""
_LAUNCH_SECONDS = 10
_BEHIND = "This is the store's record, which may be behind."


async def reconcile(session: Session, row: RunRow, *, explain: bool = True) -> list[str]:
    """Returns notes on what the run waits for, other than a person."""
    if row.ended:
        return []
    try:
        return await _reconcile(session, row, explain)
    except SetupError as error:
        # Temporal is away, or the store can be read but not written.
        return [f"{_BEHIND} {error.message}"]


async def _reconcile(session: Session, row: RunRow, explain: bool) -> list[str]:
    try:
        described = await _describe(session, row.id)
        if described.workflow_execution_info.status not in CLOSED_STATUSES:
            return _with_cancel(await _obstacles(session, row, described), row, described) if explain else []
        error = Failure.of("TERMINATED", "The workflow was ended in Temporal, so nothing was compensated.")
        execution = described.workflow_execution_info.execution.run_id
        if not await session.store.write(termination.record_if_unchanged, row, error, execution):
            return await reconcile(session, await session.store.read(runs.get, row.id), explain=explain)
        await _wake_lock_waiters(session, row.id)
        return []
    except NoWorkflow:
        return await _missing(session, row)


async def _wake_lock_waiters(session: Session, run: str) -> None:
    """They free a terminated run's locks themselves, once its writes have ended."""
    for waiter in await session.store.read(locks.next_in_line, run):
        with suppress(NoWorkflow, SetupError), temporal_errors():
            await (await session.handle(waiter)).signal(WAKE, None, rpc_timeout=RPC_TIMEOUT)


async def reconcile_all(session: Session, ids: Iterable[str]) -> bool:
    """Returns whether any of the runs turned out to have ended."""
    slots, unreachable = asyncio.Semaphore(8), False

    async def one(run: str) -> bool:
        nonlocal unreachable
        async with slots:
            if not unreachable:
                row = await session.store.read(runs.get, run)
                unreachable = any(_BEHIND in note for note in await reconcile(session, row, explain=False))
            return (await session.store.read(runs.progress, run))[0] in ENDINGS

    return any(await asyncio.gather(*map(one, ids)))


async def is_idle(session: Session, run: str) -> bool:
    """Whether Temporal has no work in hand for the run, as far as can be told."""
    try:
        raw = await _describe(session, run)
    except (NoWorkflow, SetupError):
        return True
    return not (raw.pending_activities or raw.HasField("pending_workflow_task"))


async def _describe(session: Session, run: str) -> DescribeWorkflowExecutionResponse:
    # The SDK's own `describe` raises ValueError for a status that is newer than the SDK.
    client = (await session.temporal()).client
    request = DescribeWorkflowExecutionRequest(
        namespace=client.namespace, execution=WorkflowExecution(workflow_id=run)
    )
    with temporal_errors():
        return await client.workflow_service.describe_workflow_execution(
            request, retry=True, timeout=RPC_TIMEOUT
        )


async def _missing(session: Session, row: RunRow) -> list[str]:
    if (row := await session.store.read(runs.get, row.id)).launched:
        address = (await session.temporal()).address
        return [
            f"Temporal at {address} does not know this run. Use the Temporal that started it, "
            f"or if that is gone, close the record: sagaplan cancel {row.id}"
        ]
    if time.time() - row.created_at > _LAUNCH_SECONDS:
        # Its client died between writing the row and starting the workflow.
        await launch(session, row)
    return []


def _with_cancel(obstacles: list[str], row: RunRow, raw: DescribeWorkflowExecutionResponse) -> list[str]:
    """Add word of a cancel that has had no visible effect."""
    if not raw.workflow_extended_info.cancel_requested:
        return obstacles
    if raw.HasField("pending_workflow_task"):
        return obstacles and [*obstacles, "A cancel is queued, and takes effect once the run can go on."]
    stuck = (
        "The run was asked to cancel, and its rollback cannot end until a person resolves "
        "what needs attention."
    )
    return [*obstacles, stuck] if row.status == "needs_attention" else obstacles


async def _obstacles(session: Session, row: RunRow, raw: DescribeWorkflowExecutionResponse) -> list[str]:
    status = raw.workflow_execution_info.status
    if status == WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_PAUSED:
        return [
            "Its workflow is paused in Temporal. To let it go on: "
            f"temporal workflow unpause --workflow-id {row.id}"
        ]
    if status not in _RUNNING:
        return [
            f"Temporal gives its workflow a status that sagaplan does not know ({status}), "
            "so the run counts as open. Look at it in the Temporal UI."
        ]
    notes, queues = [], [row.queue]
    for pending in raw.pending_activities:
        if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
            queues.append(pending.activity_options.task_queue.name or row.queue)
        notes += _holdups(pending)
    if raw.pending_workflow_task.attempt > 2:
        notes.append(
            "Its workflow task keeps failing or timing out. The Temporal UI and the worker's log say why."
        )
    # A worker of a queue also polls those beside it, so one note stands for them all.
    covered: list[str] = []
    for queue in dict.fromkeys(queues):
        if queue not in covered and not await is_polled(session, queue, workflows=queue == row.queue):
            notes.append(f"No worker is polling the queue {queue!r}. Start one: sagaplan resume {row.id}")
            covered += queues_beside(queue, row.queue)
    return list(dict.fromkeys(notes))


def _holdups(pending: PendingActivityInfo) -> list[str]:
    """What the activity's worker says that it waits for, or else why its last attempt failed."""
    started = pending.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    if started and pending.heartbeat_details.payloads:
        code, *reason = pending.heartbeat_details.payloads
        # A tool may heartbeat with details of its own, in any encoding.
        if code.data == json.dumps(StoreUnavailable.code).encode():
            return [json.loads(one.data) for one in reason[:1]]
    failure = pending.last_failure
    kind = failure.application_failure_info.type
    if kind in (MODEL_WAIT, STORE_MISMATCH, StoreUnavailable.code):
        return [failure.message]
    if kind and pending.activity_type.name.startswith("sagaplan.") and pending.attempt > 2:
        return [f"{pending.activity_type.name} keeps failing, and is being retried: {failure.message}"]
    return []


async def is_polled(session: Session, queue: str, *, workflows: bool = False) -> bool:
    """Whether a live worker takes the queue's activities, or with `workflows` its workflow tasks.

    A worker of another toolbox may take only activities from a queue that has this toolbox's name.
    """
    client = (await session.temporal()).client
    kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW if workflows else TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=kind,
    )
    with temporal_errors():
        described = await client.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)
    return any(map(_is_alive, described.pollers))


def _is_alive(poller: PollerInfo) -> bool:
    # Temporal lists a poller for minutes after its death. Of a process on this machine we can know better.
    pid, _, host = poller.identity.partition("@")
    if host == socket.gethostname() and pid.isdigit():
        try:
            if psutil.Process(int(pid)).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED):
                return False
        except psutil.NoSuchProcess:
            return False
    return time.time() - poller.last_access_time.seconds < _POLL_SECONDS
