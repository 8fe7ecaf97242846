"""Sending back the inline reads that must run as ordinary activities.

An inline read runs inside a workflow task, and Temporal hears nothing of it until that task ends. So one that
kills its worker would be tried for ever, and slow ones would take all of the worker's workflow task slots.

A read is sent back if its tool took over a second within the last minute, or if its arguments exceed 1 MiB.
If a worker dies in a workflow task, nothing records which read was running, so a read may get one extra
call.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.service import RPCError

from sagaplan.engine.commands import Invoke, Outcome
from sagaplan.engine.values import Failure
from sagaplan.messages import SLOW_INLINE, TASK_LOST

LONGEST_SECONDS = 5.0
"""An inline read that takes longer is given up, and repeated as an ordinary activity."""
SLOW_SECONDS = 1.0
_SLOW_BYTES = 1 << 20
"""Arguments over this size may take as long to validate."""
_REMEMBERED_SECONDS = 60.0
_RPC_TIMEOUT = timedelta(seconds=3)
_EVENTS_A_PAGE = 20


class InlineReads:
    def __init__(self) -> None:
        self._slow_until: dict[str, float] = {}
        self._lookups: dict[tuple[str, int], asyncio.Task[bool]] = {}

    async def refusal(self, command: Invoke, rebuilt_at: int) -> Outcome | None:
        """The outcome of a read that may not run inline. `rebuilt_at` is that of its job."""
        if rebuilt_at and await self._follows_lost_task(rebuilt_at):
            # The lost task counts as an attempt, but never as the last: the read may not be to blame.
            spent = min(command.spent + 1, command.attempt_policy.attempts - 1)
            reason = Failure.of(TASK_LOST, "A worker was lost in the last workflow task.")
            return Outcome(status="again", error=reason, attempts=spent)
        if command.args.size > _SLOW_BYTES or time.monotonic() < self._slow_until.get(command.tool, 0):
            reason = Failure.of(SLOW_INLINE, "The tool has been too slow to run inline.")
            return Outcome(status="again", error=reason, attempts=command.spent + activity.info().attempt - 1)
        return None

    @contextmanager
    def timing(self, command: Invoke) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            if (now := time.monotonic()) - began > SLOW_SECONDS:
                self._slow_until[command.tool] = now + _REMEMBERED_SECONDS

    async def _follows_lost_task(self, history_length: int) -> bool:
        """The reads of one workflow task share one look at the history."""
        key = (activity.info().workflow_run_id or "", history_length)
        if key not in self._lookups:
            self._lookups[key] = asyncio.create_task(_last_task_timed_out())
            asyncio.get_running_loop().call_later(_REMEMBERED_SECONDS, self._lookups.pop, key)
        return await asyncio.shield(self._lookups[key])


async def _last_task_timed_out() -> bool:
    """Whether a worker took one of the run's workflow tasks and never ended it, since the last that ended.

    The task's attempt number does not tell: Temporal resets it for a sticky task, and when new events come.
    """
    info, client = activity.info(), activity.client()
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace,
        execution=WorkflowExecution(workflow_id=info.workflow_id or "", run_id=info.workflow_run_id or ""),
        maximum_page_size=_EVENTS_A_PAGE,
    )
    while True:
        try:
            page = await client.workflow_service.get_workflow_execution_history_reverse(
                request, timeout=_RPC_TIMEOUT
            )
        except RPCError:
            return True
        for event in page.history.events:
            if event.HasField("workflow_task_completed_event_attributes"):
                return False
            timeout = event.workflow_task_timed_out_event_attributes.timeout_type
            if timeout == TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE:
                return True
        if not page.next_page_token:
            return False
        request.next_page_token = page.next_page_token
