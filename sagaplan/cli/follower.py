"""Working a run in this process and showing it, until it ends or can only wait."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from rich.text import Text

from sagaplan.cli import lines, reports
from sagaplan.cli.event_printer import EventPrinter
from sagaplan.cli.lines import line
from sagaplan.cli.output import Exit, complain, discard_output, print_json
from sagaplan.cli.process import first, stop_signal
from sagaplan.cli.project import Project
from sagaplan.cli.prompts import Asker
from sagaplan.cli.terminal import Terminal, can_redraw, is_terminal
from sagaplan.starter import Run
from sagaplan.store.views import RequestView, RunView, StepView
from sagaplan.worker import Worker

_QUEUED_SECONDS = 2.0


@dataclass(frozen=True)
class FollowOptions:
    as_json: bool = False
    tools: str | None = None
    """The `--tools` option, to repeat in the command that resumes."""
    by: str | None = None
    roles: Sequence[str] = ()
    approves_all: bool = False
    given: str | None = None
    """Where a given plan came from."""


async def follow(run: Run, project: Project | None, manner: FollowOptions) -> int:
    """Returns the exit status. A run that has ended needs no project."""
    asks = not manner.as_json and is_terminal()
    printer = EventPrinter(live=asks and can_redraw(), given=manner.given)
    terminal = Terminal(printer) if asks else None
    asker = Asker(run, terminal, by=manner.by, roles=manner.roles, approves_all=manner.approves_all)
    follower = _Follower(run, printer, asker if asks or manner.approves_all else None)
    with stop_signal() as stop:
        tell(reports.heading(view := await run.status(values=False)))
        async with AsyncExitStack() as working:
            if project and not view.ended:
                await working.enter_async_context(Worker(project.tools, playbooks=project.playbooks))
            async with AsyncExitStack() as screen:
                if terminal:
                    await screen.enter_async_context(terminal.opened())
                outcome = await first(follower.until_stuck(view), follower.read(), stop.wait())
            if interrupted := not isinstance(outcome, RunView):
                complain("\nStopping once the running calls have ended. Interrupt again to stop at once.")
                tell([line(f"Run {run.id} lives on."), *reports.onward(run.id, manner.tools)])
            else:
                tell(_closing(outcome, manner))
        view = await run.status() if interrupted else outcome
    if manner.as_json:
        print_json(view.model_dump(mode="json"))
    return Exit.INTERRUPTED if interrupted else reports.exit_status(view)


def _closing(view: RunView, manner: FollowOptions) -> Iterable[Text]:
    if view.ended:
        return reports.ending(view)
    said = line((f"Run {view.id} waits for a person. Once that is settled:", "bold"))
    return [*reports.waits(view), *reports.notes(view), line(), said, *reports.onward(view.id, manner.tools)]


def tell(shown: Iterable[Text]) -> None:
    try:
        lines.show(shown)
    except BrokenPipeError:
        # A reader that has seen enough, such as `head`, is no reason to leave a saga half done.
        discard_output()


class _Follower:
    def __init__(self, run: Run, printer: EventPrinter, asker: Asker | None) -> None:
        self._run, self._printer, self._asker = run, printer, asker
        self._news = asyncio.Event()
        self._left: set[str] = set()
        """What the person has left for later, or for others."""

    async def read(self) -> None:
        async for event in self._run.events():
            tell(self._printer.take(event))
            self._news.set()
            self._news = asyncio.Event()
        await asyncio.Future()

    async def until_stuck(self, found: RunView) -> RunView:
        if self._asker and (found.approvals or found.questions or found.attention):
            await self._take_queued(found)
        while True:
            view = await first(self._until(self._has_more_to_ask), self._run.wait())
            stuck = view is not None
            view = view or await self._run.status(values=False)
            await self._caught_up(view)
            if self._asker and (matter := self._next_matter(view)):
                await self._put(self._asker, matter)
            elif stuck and not self._has_more_to_ask():
                return view
            else:
                # The printer is ahead of the view, or holds a request that has expired unnoticed.
                await asyncio.sleep(0.1)

    async def _take_queued(self, found: RunView) -> None:
        """What the record has as open may have been decided while no worker ran."""

        def has_moved_on() -> bool:
            return self._printer.seen > found.last_event and self._printer.run_label not in reports.STUCK

        signs = [self._run.wait(), self._until(has_moved_on)]
        if found.status not in reports.STUCK:
            # With a long call in another branch, neither of those need come soon.
            signs.append(asyncio.sleep(_QUEUED_SECONDS))
        await first(*signs)

    def _has_more_to_ask(self) -> bool:
        going = self._printer.run_label not in ("completed", "failed", "cancelled")
        return bool(self._asker) and going and any(name not in self._left for name in self._printer.open)

    def _next_matter(self, view: RunView) -> Sequence[RequestView] | StepView | None:
        self._left &= self._printer.open.keys()
        wanted = self._printer.open.keys() - self._left
        if groups := reports.by_step(
            one for one in (*view.approvals, *view.questions) if one.request in wanted
        ):
            return groups[0]
        return next((view.step(name) for name in view.attention if name in wanted), None)

    async def _put(self, asker: Asker, matter: Sequence[RequestView] | StepView) -> None:
        names = [matter.id] if isinstance(matter, StepView) else [one.request for one in matter]
        seen = self._printer.seen
        settled = await first(
            asker.ask(matter), self._until(lambda: names[0] not in self._printer.open and not asker.answered)
        )
        if settled is None:
            tell([line(("That no longer waits for you.", "yellow"))])
        elif settled:
            await self._until(lambda: self._printer.seen > seen)
        else:
            self._left.update(names)

    async def _caught_up(self, view: RunView) -> None:
        await self._until(lambda: self._printer.seen >= view.last_event)

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            await self._news.wait()
