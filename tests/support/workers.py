"""Workers of the outside world's toolbox, each a process that can be killed."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from sagaplan import Approval, Toolbox, Worker
from sagaplan.settings import Settings
from tests.support.world import Act, World, toolbox

ROOT = Path(__file__).resolve().parents[2]
RATES_FILE = "rates.json"
"""In the world's folder, it gives tools their rates."""
GATE_FILE = "gate.json"
"""In the world's folder, it has the options of the gated tool's approval."""


class WorkerProcess:
    """It loads at once, takes work from `start` on, and ends with its parent."""

    def __init__(self, queue: str, world: World, settings: Settings) -> None:
        self._world = world
        self._log = world.folder / "workers.log"
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, queue, str(world.folder), settings.model_dump_json()],
                # From this tree, so that a copy of the project runs its own code and not the installed one.
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def start(self) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(b"\n")
        if not await asyncio.to_thread(self._process.stdout.readline):
            raise RuntimeError(f"The worker did not start:\n{self._log.read_text()[-3000:]}")

    def freeze(self) -> None:
        """As SIGSTOP. Returns once it has stopped."""
        self._process.send_signal(signal.SIGSTOP)
        if self.alive:
            os.waitpid(self.pid, os.WUNTRACED)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """As `kill -9`. The world notes the death."""
        if self.alive:
            self._process.kill()
            self._process.communicate()
            self._world.add(Act("killed", self.pid))


def configured_toolbox(queue: str, world: World) -> Toolbox:
    """The world's toolbox, with what the files in its folder add."""
    gate = world.folder / GATE_FILE
    tools = toolbox(queue, world, Approval(**json.loads(gate.read_text())) if gate.exists() else True)
    if (rates := world.folder / RATES_FILE).exists():
        # Imported here, because this module also runs on release 0.1.0, which has no rates.
        from sagaplan.plan.rates import Rate

        for name, rate in json.loads(rates.read_text()).items():
            tools.get(name).rate = Rate.parse(rate)
    return tools


async def _work(queue: str, folder: str, settings: str) -> None:
    tools = configured_toolbox(queue, World(Path(folder)))
    if sys.stdin.readline():
        async with Worker(tools, settings=Settings.model_validate_json(settings)):
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.read)
            os._exit(0)


if __name__ == "__main__":
    asyncio.run(_work(*sys.argv[1:]))
