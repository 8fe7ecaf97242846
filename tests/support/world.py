"""An outside world that remembers what was done to it, in a file that sagaplan knows nothing about."""

import fcntl
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sagaplan import Approval, Context, Retry, Toolbox, ToolError

Trouble = Literal["none", "refuse", "flaky", "crash", "drop", "refuse_gated", "flaky_undo", "no_undo"]
"""`refuse` and `flaky` have no effect, and `crash` comes after the effect. `drop` leaves two attempts in
doubt, of which only the second has the effect. `refuse_gated` is `refuse` for the gated tool alone, so a
fallback can succeed with the same arguments. The last two trouble the undo."""
Hold = Literal["none", "write", "undo"]
"""Wait for `World.release`: a write after its effect, an undo before its effect."""

IDEMPOTENT = ("reserve", "announce")
COMPENSABLE = ("reserve", "charge", "pay_out")
WRITES = ("reserve", "charge", "announce", "ship", "pay_out")
GATED = "pay_out"
ATTEMPTS = 3


@dataclass(frozen=True)
class Act:
    what: str
    """`begin`, `effect`, then `return` or `raise`; of a compensation `begin_undo`, `undo` or `raise_undo`."""
    pid: int
    run: str = ""
    step: str = ""
    key: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    at: float = field(default_factory=time.time)


class World:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._log = folder / "world.jsonl"
        self._log.touch()
        self._acts: list[Act] = []
        self._read = 0
        self._attempt = threading.local()

    def add(self, act: Act) -> None:
        # One unbuffered append, so that the lines of several processes keep their order and never mix.
        with self._log.open("ab", buffering=0) as log:
            log.write(json.dumps(asdict(act)).encode() + b"\n")

    def note(self, what: str, ctx: Context, **data: Any) -> None:
        with self.undisturbed():
            if what in ("look", "begin", "begin_undo"):
                self._attempt.began = time.time()
            cut = self.folder / f"{os.getpid()}.cut"
            if not (cut.exists() and self._attempt.began < float(cut.read_text())):
                self.add(Act(what, os.getpid(), ctx.run_id, ctx.step_id, ctx.idempotency_key, data))
            elif what != "return":
                raise ConnectionResetError("The world has hung up on this attempt.")

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """No other process or thread is in the middle of a note while this block runs."""
        with self._log.open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            yield

    def hang_up(self, pid: int, until: float) -> None:
        """Refuse whatever more the attempts of this process do, if they begin before a time.

        One that has had its effect may still return. The manual asks this much of a system whose writes can
        land late.
        """
        (self.folder / f"{pid}.cut").write_text(str(until))

    def acts(self, run: str | None = None, what: str | None = None) -> list[Act]:
        with self._log.open("rb") as log:
            log.seek(self._read)
            text = log.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._read += len(whole)
        self._acts += [Act(**json.loads(line)) for line in whole.splitlines()]
        return [act for act in self._acts if run in (None, act.run) and what in (None, act.what)]

    def release(self, run: str) -> None:
        (self.folder / f"{run}.released").touch()

    def is_released(self, run: str) -> bool:
        return (self.folder / f"{run}.released").exists()

    def hold(self, run: str) -> None:
        while not self.is_released(run):
            time.sleep(0.05)


def toolbox(queue: str, world: World, gate: Approval | bool = True) -> Toolbox:
    """A write of each kind, and two reads. A call's arguments say how it behaves."""
    tools = Toolbox(queue)
    retry = Retry(attempts=ATTEMPTS, delay=0.1)

    @tools.read(timeout="10m", retry=Retry(attempts=10, delay=0.1, backoff=1))
    def look(ctx: Context, hold: bool = False) -> int:
        """Look at the world."""
        world.note("look", ctx)
        if hold:
            world.hold(ctx.run_id)
        return 7

    @tools.read
    def verify(ctx: Context) -> int:
        """Fail until the run is released."""
        if not world.is_released(ctx.run_id):
            raise ToolError("It does not check out.")
        return 7

    for name in WRITES:
        _declare_write(tools, world, name, retry, name == GATED and gate)
    return tools


def _declare_write(tools: Toolbox, world: World, name: str, retry: Retry, gate: Approval | bool) -> None:
    @tools.write(name=name, idempotent=name in IDEMPOTENT, approval=gate, timeout="10m", retry=retry)
    def write(
        ctx: Context, cents: int = 1, seconds: float = 0, trouble: Trouble = "none", hold: Hold = "none"
    ) -> str:
        """Change the world."""
        world.note("begin", ctx, tool=name, cents=cents)
        time.sleep(seconds / 2)
        refused = trouble == "refuse" or (trouble == "refuse_gated" and name == GATED)
        if refused or (trouble == "flaky" and ctx.attempt == 1):
            world.note("raise", ctx, clean=True)
            raise ToolError("Refused.", retry=trouble == "flaky")
        if trouble == "drop" and ctx.attempt == 1:
            world.note("raise", ctx, clean=False)
            raise ConnectionResetError("The line dropped.")
        world.note("effect", ctx)
        time.sleep(seconds / 2)
        if hold == "write":
            world.hold(ctx.run_id)
        if (trouble, ctx.attempt) in (("crash", 1), ("drop", 2)):
            world.note("raise", ctx, clean=False)
            raise ConnectionResetError("The line dropped.")
        world.note("return", ctx)
        return f"receipt for {ctx.step_id}"

    def undo(ctx: Context, result: str | None) -> None:
        world.note("begin_undo", ctx, result=result)
        time.sleep(ctx.args["seconds"])
        if ctx.args["hold"] == "undo":
            world.hold(ctx.run_id)
        if ctx.attempt <= {"flaky_undo": 1, "no_undo": ATTEMPTS}.get(ctx.args["trouble"], 0):
            world.note("raise_undo", ctx)
            raise ToolError("The undo is refused for now.", retry=True)
        world.note("undo", ctx, result=result)

    if name in COMPENSABLE:
        write.compensate(retry=retry, timeout="10m")(undo)


def chain(*steps: dict[str, Any]) -> list[dict[str, Any]]:
    """Make each step wait for the one before it."""
    return [step | ({"after": [steps[at - 1]["id"]]} if at else {}) for at, step in enumerate(steps)]


def call(step: str, tool: str, **args: Any) -> dict[str, Any]:
    return {"id": step, "tool": tool, "args": args}
