"""An example copied out and imported into the test's own process."""

import shutil
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest

from sagaplan import examples


@contextmanager
def imported(name, parent):
    """Gives the copy's `tools` module. Its neighbours can be imported too, and all are forgotten after."""
    folder = shutil.copytree(Path(examples.__file__).parent / name, parent / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.chdir(folder)
        try:
            yield import_module("tools")
        finally:
            for file in folder.glob("*.py"):
                sys.modules.pop(file.stem, None)
