import json
import logging

import pytest

from sagaplan.cli.app import main
from tests.telemetry.records import store

__all__ = ["store"]


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    root = logging.getLogger()
    before, level = set(root.handlers), root.level
    yield
    logging.captureWarnings(False)
    root.setLevel(level)
    for handler in set(root.handlers) - before:
        if type(handler).__module__.startswith("sagaplan."):
            root.removeHandler(handler)


@pytest.fixture
def sagaplan(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Returns its status and its output, parsed if it is JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        out, err = capsys.readouterr()
        return ended.value.code, json.loads(out) if "--json" in arguments else out + err

    return command
