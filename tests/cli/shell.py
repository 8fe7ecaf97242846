"""A small project on its own queue, and ways to run commands in it."""

import json
import shlex
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass

import pytest

from sagaplan.cli import main

TOOLS = """\
import os, time
from pathlib import Path
from sagaplan import Approval, Context, File, Toolbox, ToolError

tools = Toolbox(%r)
HERE = Path(__file__).parent

def note(text):
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(text + "\\n")

def wait_for(name):
    while not (HERE / name).exists():
        time.sleep(0.02)

@tools.read
def echo(value: object) -> object:
    return value

@tools.read
def noisy() -> int:
    print("from a tool")
    os.system("echo from its child")
    return 1

@tools.read
def held() -> str:
    wait_for("release")
    return "let go"

@tools.read
def refuse(message: str = "No.") -> str:
    if not (HERE / "mended").exists():
        raise ToolError(message)
    return "mended"

@tools.read
def report(name: str) -> File:
    return File(name, "the report " + name)

@tools.write
def charge(cents: int, slowly: bool = False) -> int:
    note(f"charge {cents}")
    if slowly:
        wait_for("release")
    return cents

@charge.compensate
def refund(result: int | None) -> None:
    note(f"refund {result}")

@tools.write(approval=Approval())
def ship(to: str = "home", boxes: int = 1, memo: str | None = None) -> None:
    note(f"ship {to!r} {boxes!r} {memo!r}")

@tools.write
def erase(name: str) -> None:
    note(f"erase {name}")

@erase.prepare
def contents(ctx: Context) -> str:
    return "." * 25_000 + "the end of " + ctx.args["name"]

@tools.write(approval=False)
def email() -> None:
    note("email")
    raise ConnectionError("the line dropped")
"""
CHARGE = {"id": "charge", "tool": "charge", "args": {"cents": 5}}
SHIP = {"id": "ship", "tool": "ship", "after": ["charge"]}


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def offered(self, purpose):
        """The arguments of the command that was printed for a purpose."""
        (text,) = (one.split(":", 1)[1] for one in self.out.splitlines() if one.startswith(f"  {purpose}:"))
        return shlex.split(text)[1:]


class Shell:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.id = f"test-{uuid.uuid4().hex[:8]}"
        self.processes = []
        (folder / "tools.py").write_text(TOOLS % self.id)
        (folder / "sagaplan.toml").write_text('tools = "tools.py"\n')

    def __call__(self, *arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return Ran(ended.value.code, *self._capsys.readouterr())

    def plan(self, *steps, **more):
        """The arguments that run these steps, under the id `self.id`."""
        (self.folder / "plan.json").write_text(json.dumps({"steps": steps, **more}))
        return ["run", "--plan", "plan.json", "--id", self.id]

    def spawn(self, *arguments, **options):
        piped = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-m", "sagaplan", *arguments]
        self.processes.append(subprocess.Popen(command, text=True, **piped | options))
        return self.processes[-1]

    @property
    def ledger(self):
        path = self.folder / "ledger"
        return path.read_text().splitlines() if path.exists() else []

    def touch(self, name):
        (self.folder / name).touch()

    def until_noted(self, entry):
        while entry not in self.ledger:
            time.sleep(0.02)
