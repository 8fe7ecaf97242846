"""Choosing the task queue of a tool's activity, which may differ from the one in the accepted plan.

A call goes to the queue that the plan names. A worker that must not run it redirects it. If no worker takes
it in time, it goes to the run's own queue, whose worker runs it or redirects it to the tool's queue of today.
An inline read goes to no queue, until a worker sends it back (`activities/inline.py`).
Nothing here is saved over a continue-as-new, because a run learns it again in the same way.

The wait for a worker starts at 5 s, and triples up to an hour. Every queue serves every activity, because
release 0.1.0 put them all on one.
"""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow

from sagaplan.engine.commands import Prepare, ToolUse
from sagaplan.messages import private_queue

FIRST_WAIT_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 3600.0
_WAIT_GROWTH = 3
_PROMPT_REDIRECTS = 3
"""No call needs more in a row, unless workers disagree about its tool, as in the middle of a deploy."""
_LONGEST_PAUSE_SECONDS = 60
_FIRST_TASK_EVENTS = 3
"""The length of the history in a workflow's first task, at the first try."""


@dataclass(frozen=True)
class Route:
    queue: str
    wait_seconds: float
    redirects: int = 0


class Router:
    def __init__(self) -> None:
        self._main = workflow.info().task_queue
        self._tool_queues: dict[str, str] = {}
        """Where each tool was last served, if a call of it had to be rerouted."""
        self._rerouted: dict[tuple[str, str], Route] = {}
        self._task_lost = False
        self._slow_tools: set[str] = set()
        length = workflow.info().get_current_history_length()
        self._rebuilt = workflow.unsafe.is_replaying() or length > _FIRST_TASK_EVENTS
        self._first_inline_at = 0

    def route(self, command: ToolUse) -> Route:
        queue = self._tool_queues.get(command.tool) or command.policy.queue or self._main
        if isinstance(command, Prepare) and not queue.endswith(private_queue("", self._main)):
            queue = private_queue(queue, self._main)
        return self._rerouted.get((command.call, command.tool)) or Route(queue, FIRST_WAIT_SECONDS)

    def is_main(self, command: ToolUse) -> bool:
        return self.route(command).queue == self._main

    def may_inline(self, command: ToolUse) -> bool:
        return not self._task_lost and command.tool not in self._slow_tools

    def rebuilt_at(self) -> int:
        """For an inline read's job: the history's length if a worker may just have been lost, or else 0.

        It differs in a replay, so nothing but a local activity's input may depend on it.
        """
        if not self._rebuilt:
            return 0
        length = workflow.info().get_current_history_length()
        if not (self._first_inline_at or workflow.unsafe.is_replaying()):
            self._first_inline_at = length
        return length if self._first_inline_at in (0, length) else 0

    def on_not_inline(self, command: ToolUse, *, any_tool: bool) -> None:
        self._task_lost |= any_tool
        self._slow_tools.add(command.tool)

    def start_timeout(self, route: Route) -> timedelta | None:
        """How long an attempt waits for a worker. The run's own queue cannot move, so there is no limit."""
        if route.queue in (self._main, private_queue(self._main, self._main)):
            return None
        return timedelta(seconds=route.wait_seconds)

    def on_served(self, command: ToolUse) -> None:
        if route := self._rerouted.pop((command.call, command.tool), None):
            self._tool_queues[command.tool] = route.queue

    def on_not_taken(self, command: ToolUse, route: Route) -> None:
        wait_seconds = min(route.wait_seconds * _WAIT_GROWTH, _LONGEST_WAIT_SECONDS)
        self._rerouted[command.call, command.tool] = Route(self._main, wait_seconds)

    def on_queue_gone(self, command: ToolUse) -> None:
        self._rerouted[command.call, command.tool] = Route(self._main, FIRST_WAIT_SECONDS)

    async def on_redirect(self, command: ToolUse, route: Route, queue: str) -> None:
        self._rerouted[command.call, command.tool] = Route(queue, route.wait_seconds, route.redirects + 1)
        if (excess := route.redirects - _PROMPT_REDIRECTS) >= 0:
            pause = min(2**excess, _LONGEST_PAUSE_SECONDS)
            await workflow.sleep(pause, summary="Pause while workers disagree about a tool's queue")
