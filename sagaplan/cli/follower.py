"""Runs a worker in this process and shows a run's progress, until the run ends or waits for a person."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from rich.text import Text

from sagaplan.cli import lines, reports
from sagaplan.cli.event_printer import EventPrinter
from sagaplan.cli.lines import line
from sagaplan.cli.output import Exit, discard_output, echo_stderr, print_json
from sagaplan.cli.process import first_completed, stop_signal
from sagaplan.cli.prompts import Prompter
from sagaplan.cli.terminal import Terminal, can_redraw, is_terminal
from sagaplan.project.loading import Project
from sagaplan.starter import Run
from sagaplan.store.views import AS_JSON, RequestView, RunView, StepView
from sagaplan.worker import Worker

_QUEUED_SECONDS = 2.0


@dataclass(frozen=True)
class FollowOptions:
    as_json: bool = False
    tools: str | None = None
    """The `--tools` option, to repeat in the command that resumes."""
    by: str | None = None
    roles: Sequence[str] = ()
    approve_all: bool = False
    plan_origin: str | None = None
    """How to describe the origin of a plan that the user supplied."""


async def follow(run: Run, project: Project | None, options: FollowOptions) -> int:
    """Follow the run, and return the exit status. `project` may be None for a run that has ended."""
    interactive = not options.as_json and is_terminal()
    printer = EventPrinter(live=interactive and can_redraw(), plan_origin=options.plan_origin)
    terminal = Terminal(printer) if interactive else None
    prompter = Prompter(run, terminal, by=options.by, roles=options.roles, approve_all=options.approve_all)
    follower = _Follower(run, printer, prompter if interactive or options.approve_all else None)
    with stop_signal() as stop:
        show_lines(reports.heading(view := await run.status(values=False)))
        async with AsyncExitStack() as worker_stack:
            if project and not view.ended:
                await worker_stack.enter_async_context(Worker(project.tools, playbooks=project.playbooks))
            async with AsyncExitStack() as terminal_stack:
                if terminal:
                    await terminal_stack.enter_async_context(terminal.opened())
                outcome = await first_completed(
                    follower.until_ended_or_waiting(view), follower.print_events(), stop.wait()
                )
            if interrupted := not isinstance(outcome, RunView):
                echo_stderr("\nStopping once the running calls have ended. Interrupt again to stop at once.")
                show_lines(
                    [line(f"Run {run.id} is still open."), *reports.resume_hints(run.id, options.tools)]
                )
            else:
                show_lines(_final_report(outcome, options))
        reads_again = interrupted or (options.as_json and outcome.ended)
        view = await run.status(limits=AS_JSON) if reads_again else outcome
    if options.as_json:
        print_json(view.model_dump(mode="json"))
    return Exit.INTERRUPTED if interrupted else reports.exit_status(view)


def _final_report(view: RunView, options: FollowOptions) -> Iterable[Text]:
    if view.ended:
        return reports.final_report(view)
    notice = line((f"Run {view.id} waits for a person. Once they have acted:", "bold"))
    return [
        *reports.failed_items(view),
        *reports.pending_input(view),
        *reports.notes(view),
        line(),
        notice,
        *reports.resume_hints(view.id, options.tools),
    ]


def show_lines(rows: Iterable[Text]) -> None:
    try:
        lines.show(rows)
    except BrokenPipeError:
        # A reader such as `head` may close the pipe, which is no reason to leave a saga half done.
        discard_output()


class _Follower:
    def __init__(self, run: Run, printer: EventPrinter, prompter: Prompter | None) -> None:
        self._run, self._printer, self._prompter = run, printer, prompter
        self._new_event = asyncio.Event()
        self._deferred: set[str] = set()
        """The requests and calls that the person has left for later, or for somebody else."""

    async def print_events(self) -> None:
        """Print the run's events. This never returns, and stops only when it is cancelled."""
        async for event in self._run.events():
            show_lines(self._printer.handle(event))
            self._new_event.set()
            self._new_event = asyncio.Event()
        await asyncio.Future()

    async def until_ended_or_waiting(self, initial: RunView) -> RunView:
        """Prompt for each request, and return once the run has ended or waits for somebody else."""
        if self._prompter and (initial.approvals or initial.questions or initial.attention):
            await self._wait_for_queued_decisions(initial)
        while True:
            view = await first_completed(self._wait_until(self._has_more_to_ask), self._run.wait())
            ended_or_waiting = view is not None
            view = view or await self._run.status(values=False)
            await self._wait_for_printer(view)
            if self._prompter and (pending := self._next_pending(view)):
                await self._prompt_for(self._prompter, pending)
            elif ended_or_waiting and not self._has_more_to_ask():
                return view
            else:
                # The printer is ahead of the view, or lists a request that has expired unnoticed.
                await asyncio.sleep(0.1)

    async def _wait_for_queued_decisions(self, initial: RunView) -> None:
        """Give the worker time to apply decisions that were sent while no worker was running.

        Until then, the store lists those requests as open.
        """

        def has_moved_on() -> bool:
            return (
                self._printer.seen > initial.last_event
                and self._printer.run_label not in reports.WAITING_STATUSES
            )

        awaitables = [self._run.wait(), self._wait_until(has_moved_on)]
        if initial.status not in reports.WAITING_STATUSES:
            # If another branch has a long call, neither of those may happen soon.
            awaitables.append(asyncio.sleep(_QUEUED_SECONDS))
        await first_completed(*awaitables)

    def _has_more_to_ask(self) -> bool:
        is_open = self._printer.run_label not in ("completed", "failed", "cancelled")
        return (
            bool(self._prompter)
            and is_open
            and any(name not in self._deferred for name in self._printer.open)
        )

    def _next_pending(self, view: RunView) -> Sequence[RequestView] | StepView | None:
        self._deferred &= self._printer.open.keys()
        unanswered = self._printer.open.keys() - self._deferred
        if groups := reports.by_step(
            request for request in (*view.approvals, *view.questions) if request.request in unanswered
        ):
            return groups[0]
        return next((view.step(name) for name in view.attention if name in unanswered), None)

    async def _prompt_for(self, prompter: Prompter, pending: Sequence[RequestView] | StepView) -> None:
        """Prompt the person, and stop prompting if the request is closed by something else meanwhile."""
        names = [pending.id] if isinstance(pending, StepView) else [request.request for request in pending]
        seen = self._printer.seen
        decided = await first_completed(
            prompter.ask(pending),
            self._wait_until(lambda: names[0] not in self._printer.open and not prompter.answered),
        )
        if decided is None:
            show_lines([line(("That step is no longer waiting for you.", "yellow"))])
        elif decided:
            await self._wait_until(lambda: self._printer.seen > seen)
        else:
            self._deferred.update(names)

    async def _wait_for_printer(self, view: RunView) -> None:
        await self._wait_until(lambda: self._printer.seen >= view.last_event)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._new_event.wait()
