"""A reader who does what a Markdown page says, in a folder of their own.

- A block with `title="NAME"` is saved as that file, or added to it if the word `append` follows.
- Any other `python` block is run as a script.
- In a `console` block, a line that starts with `$ ` is a command. It must exit 0, or as a trailing
  `# exits 3` says. The lines under it must appear in its output, in any order; `...` stands for anything.
- Other blocks are only read.
"""

import gc
import json
import multiprocessing
import os
import re
import runpy
import shlex
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

# Each command is a process of its own, forked from one that has paid for the imports.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "alembic.command",
        "alembic.config",
        "markdown_it",
        "openai.resources.chat",
        "pytest",
        "sagaplan.cli.app",
        "sagaplan.cli.follower",
        "sagaplan.cli.run_setup",
        "sagaplan.knowledge.base",
        "sagaplan.starter",
        "sagaplan.store.schema",
        "sagaplan.worker",
        "yaml",
    ]
)
_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*~(]")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)


@dataclass(frozen=True)
class Ran:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Reader:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        """Laid over the test's own environment. For a model: `reader.env |= model.env`."""

    def init(self, example):
        """Copy an example out, go into it, and return its folder."""
        self.run(f"sagaplan init {example}")
        self.run(f"cd {example}")
        return self.folder

    def follow(self, page):
        """Do all that a page says. Returns the commands that were run."""
        typed = []
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if block.type != "fence":
                continue
            language, *marks = shlex.split(block.info) or [""]
            if title := next((mark[6:] for mark in marks if mark.startswith("title=")), None):
                self.write(title, block.content, append="append" in marks)
            elif language == "python":
                self.write(script := f"block_{block.map[0]}.py", block.content)
                typed += self._type(f"$ python {script}\n")
            elif language == "console":
                typed += self._type(block.content)
        return typed

    def write(self, name, text, *, append=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{path.read_text('utf-8')}\n\n{text}" if append else text, "utf-8")

    def run(self, command, exits=0):
        words = shlex.split(command, comments=True)
        if words[0] in ("cd", "export", "unset"):
            return self._set(*words)
        env = os.environ | self.env
        while assigned := _ASSIGNMENT.fullmatch(words[0]):
            env, words = env | {assigned[1]: assigned[2]}, words[1:]
        forks = words[0] == "sagaplan" or (words[0] == "python" and words[1].endswith(".py"))
        if not forks or _NEEDS_A_SHELL.search(_QUOTED.sub("", command)):
            words = ["bash", "-o", "pipefail", "-c", command]
        status, ran = _fork(words, self.folder, env)
        assert status == exits, f"$ {command}\nexited {status}, not {exits}:\n{ran.out}{ran.err}"
        return ran

    @contextmanager
    def serving(self, command, ready):
        """Run a command as if in another terminal. Yields the match of `ready` in its output."""
        with tempfile.NamedTemporaryFile() as file:
            log = Path(file.name)
            arguments = (shlex.split(command), self.folder, os.environ | self.env, log, log)
            process = _FORKS.Process(target=_become, args=arguments)
            process.start()
            try:
                while not (found := re.search(ready, log.read_text("utf-8"))):
                    assert process.is_alive(), f"$ {command}\nended early:\n{log.read_text('utf-8')}"
                    time.sleep(0.05)
                yield found
                process.terminate()
                process.join()
            finally:
                process.kill()

    def _set(self, verb, *words):
        if verb == "cd":
            self.folder = (self.folder / words[0]).resolve(strict=True)
        else:
            self.env |= dict(word.partition("=")[::2] for word in words)
        return Ran("", "")

    def _type(self, block):
        before, *entries = re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)
        assert not before.strip(), f"A console block must start with a command:\n{block}"
        for entry in entries:
            command, *shown = entry.splitlines()
            exits = re.search(r"# exits (\d+)", command)
            ran = self.run(command, int(exits[1]) if exits else 0)
            printed = " ".join(f"{ran.out} {ran.err}".split())
            for line in shown:
                pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
                assert re.search(pattern, printed), f"$ {command}\nlacks {line!r}:\n{ran.out}{ran.err}"
        return [entry.splitlines()[0] for entry in entries]


def _fork(words, folder, env):
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        process = _FORKS.Process(target=_become, args=(words, folder, env, out.name, err.name))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        # As a shell reports a death by signal.
        status = process.exitcode if process.exitcode >= 0 else 128 - process.exitcode
        return status, Ran(out.read(), err.read())


def _become(words, folder, env, out, err):
    # Or the first collection would copy every page that was inherited.
    gc.freeze()
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    if words[0] == "sagaplan":
        from sagaplan.cli import main

        main(words[1:])
    elif words[0] == "python":
        sys.argv = words[1:]
        sys.path.insert(0, str(folder))
        runpy.run_path(words[1], run_name="__main__")
    else:
        os.execvp(words[0], words)
