"""The live area at the bottom of a terminal: the steps that have not ended, and a prompt."""

import asyncio
import codecs
import os
import re
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import islice

from rich import get_console
from rich.console import Group
from rich.live import Live
from rich.text import Text

from sagaplan.cli.event_printer import EventPrinter
from sagaplan.cli.lines import line, show, step_line

_SPINNER = "|/-\\"
_TICK_SECONDS = 0.125
_INPUT_DELAY_SECONDS = 0.4
"""Keys pressed this soon after a request appears are ignored, because they were meant for something else."""
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-9;]*[~A-Za-z]|O.)?")
_ACTIVE = ("running", "polling", "degraded", "compensating", "waiting")


def is_terminal() -> bool:
    """Return whether the process is in the foreground of a terminal, so that it can prompt a person."""
    if os.name != "posix" or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    try:
        # A background job would be stopped as soon as it read from the keyboard.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True


def can_redraw() -> bool:
    return get_console().is_interactive


class Terminal:
    def __init__(self, printer: EventPrinter) -> None:
        self._printer = printer
        self._live = Live(console=get_console(), auto_refresh=False, transient=True)
        self._decoder = codecs.getincrementaldecoder(sys.stdin.encoding)("replace")
        self._prompt = self._typed = ""
        self._entered: asyncio.Future[str | None] | None = None
        self._frame = 0
        self._hung_up = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        with ExitStack() as stack:
            if can_redraw():
                stack.enter_context(self._live)
                get_console().show_cursor(True)
                stack.callback(asyncio.create_task(self._tick()).cancel)
            yield

    @contextmanager
    def _reading_keys(self) -> Iterator[None]:
        """Read the keyboard, with the echo and the cursor turned off.

        This lasts only for one prompt, because a process that is killed cannot restore them.
        """
        import termios
        import tty

        loop, keyboard = asyncio.get_running_loop(), sys.stdin.fileno()
        with ExitStack() as stack:
            if can_redraw():
                stack.callback(termios.tcsetattr, keyboard, termios.TCSANOW, termios.tcgetattr(keyboard))
                tty.setcbreak(keyboard)
                stack.callback(get_console().show_cursor, True)
                get_console().show_cursor(False)
            termios.tcflush(keyboard, termios.TCIFLUSH)
            loop.add_reader(keyboard, self._read)
            stack.callback(loop.remove_reader, keyboard)
            yield

    async def ask(self, prompt: str, *, delay_input: bool = False) -> str | None:
        """Return a line that was typed after the prompt appeared, or None at the end of input."""
        if self._hung_up:
            return None
        with self._reading_keys():
            if delay_input:
                await asyncio.sleep(_INPUT_DELAY_SECONDS)
            typed = None if self._hung_up else await self._read_line(prompt)
        if can_redraw():
            show([line((prompt, "bold"), f" {typed or ''}")])
        return typed

    async def _read_line(self, prompt: str) -> str | None:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self._prompt, self._typed = prompt, ""
        self._entered = asyncio.get_running_loop().create_future()
        if not can_redraw():
            print(line(prompt).plain, end=" ", flush=True)
        try:
            return await self._entered
        finally:
            self._entered = None
            self._draw()

    def _read(self) -> None:
        try:
            data = os.read(sys.stdin.fileno(), 4096)
        except OSError:
            data = b""
        if not data:
            self._hung_up = True
            asyncio.get_running_loop().remove_reader(sys.stdin.fileno())
        for key in _ESCAPE_SEQUENCE.sub("", self._decoder.decode(data or b"\x04")):
            if self._entered is None or self._entered.done():
                return
            if key in "\r\n":
                self._entered.set_result(self._typed)
            elif key == "\x04" and not self._typed:
                self._entered.set_result(None)
            elif key in "\x7f\b\x15":
                self._typed = "" if key == "\x15" else self._typed[:-1]
            elif key >= " ":
                self._typed += key
        self._draw()

    async def _tick(self) -> None:
        while True:
            self._frame += 1
            self._draw()
            await asyncio.sleep(_TICK_SECONDS)

    def _draw(self) -> None:
        if not self._live.is_started:
            return
        rows = self._status_rows(min(max(get_console().height - 6, 1), 12))
        for row in rows:
            row.no_wrap, row.overflow = True, "ellipsis"
        if self._entered:
            rows += [line(), line((self._prompt, "bold"), f" {self._typed}", (" ", "reverse"))]
        self._live.update(Group(*rows), refresh=True)

    def _status_rows(self, max_rows: int) -> list[Text]:
        printer, spinner = self._printer, _SPINNER[self._frame % len(_SPINNER)]
        if not printer.steps:
            return [
                line((f"{spinner} {'Planning' if printer.run_label == 'planning' else 'Starting'}", "cyan"))
            ]
        # During a prompt only the steps in progress are shown, to leave room for the request.
        labels = _ACTIVE[:-1] if self._entered else (*_ACTIVE, "pending")
        steps = [
            (name, step)
            for name, step in printer.steps.items()
            # A step inside a block may never get an event, if the block is skipped.
            if step.label in labels and not (step.is_inner and step.label == "pending")
        ]
        steps.sort(key=lambda pair: pair[1].label == "pending")
        rows = []
        for name, step in islice(steps, max_rows):
            row = step_line(step.label, name, printer.width, step.action, step.summary())
            rows.append(row if step.label in ("pending", "waiting") else line((spinner, "cyan")) + row[1:])
        if len(steps) > max_rows:
            rows.append(line((f"  and {len(steps) - max_rows:,} more", "dim")))
        if printer.run_label == "planning":
            rows.append(line((f"{spinner} Consulting the model", "cyan")))
        return rows
