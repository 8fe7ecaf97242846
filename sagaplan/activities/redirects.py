"""Turning away the activities that this worker must not run, and saying which queue they belong on."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from sagaplan.engine.commands import ToolUse
from sagaplan.messages import REDIRECT, Job, RunRef, not_started, private_queue
from sagaplan.tools.toolbox import Toolbox

_RPC_TIMEOUT = timedelta(seconds=3)
"""Below the heartbeat timeouts, since the activity does not heartbeat yet."""


class Redirects(Interceptor):
    """An interceptor, so that no activity can be added without this check."""

    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._tools)


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tools: Toolbox) -> None:
        super().__init__(next)
        self._tools = tools

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        message = input.args[0]
        if isinstance(message, Sequence):
            message = activity.payload_converter().from_payload(message[0].payload, Job)
        run = message if isinstance(message, RunRef) else message.run
        command = message.command if isinstance(message, Job) else None
        await self._check(run, command if isinstance(command, ToolUse) else None)
        return await super().execute_activity(input)

    async def _check(self, run: RunRef, command: ToolUse | None) -> None:
        here, name = activity.info().task_queue, self._tools.name
        try:
            owner = run.toolbox or await _toolbox_from_temporal()
        except RPCError as error:
            message = f"Temporal did not say which toolbox this run belongs to: {error.message}."
            raise _redirect(message, here, command) from None
        if owner != name:
            message = (
                f"A worker of the toolbox {name!r} received this task, but it belongs to the toolbox "
                f"{owner!r}."
            )
            raise _redirect(message, private_queue(here, owner), command)
        # Any worker may answer that a tool has left the toolbox.
        if command and (tool := self._tools.get(command.tool)):
            queue = tool.spec.policy.queue or name
            if here not in (queue, private_queue(queue, name)):
                raise _redirect(f"The tool {tool.name!r} runs on the queue {queue!r}.", queue, command)


async def _toolbox_from_temporal() -> str:
    """Release 0.1.0 names no toolbox. The store cannot be asked, as another toolbox may have another."""
    info = activity.info()
    handle = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
    return (await handle.describe(rpc_timeout=_RPC_TIMEOUT)).task_queue


def _redirect(message: str, queue: str, command: ToolUse | None) -> ApplicationError:
    """Its last detail is the queue. For a tool, the first is an outcome, which release 0.1.0 reads too."""
    details = [not_started(command, activity.info().attempt - 1), queue] if command else [queue]
    # Only that release puts sagaplan's own activities on a shared queue, and it fails if one fails for good.
    return ApplicationError(
        message,
        *details,
        type=REDIRECT,
        non_retryable=command is not None,
        category=ApplicationErrorCategory.BENIGN,
    )
