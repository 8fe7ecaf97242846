import os
import sys
from pathlib import Path

import pytest
import rich

from tests.cli.shell import Shell


@pytest.fixture
def offline(tmp_path, monkeypatch, capsys):
    """With no outside Temporal: a command that needs one starts the embedded server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(rich, "_console", None)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shell = Shell(tmp_path, capsys)
    yield shell
    shell.touch("release")
    for process in shell.processes:
        with process:
            process.kill()
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def shell(settings, offline):
    return offline
