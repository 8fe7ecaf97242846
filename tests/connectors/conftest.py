import pytest

from sagaplan.tools.files import FILE_ACCESS, FileAccess
from tests.connectors.service import Scripted


@pytest.fixture
def service(tmp_path):
    with Scripted(tmp_path) as scripted:
        yield scripted


@pytest.fixture
def elsewhere(tmp_path):
    with Scripted(tmp_path) as scripted:
        yield scripted


@pytest.fixture
def stored():
    """The bytes of the files that calls have made or may read, by id."""
    files = {}
    token = FILE_ACCESS.set(FileAccess(files.__getitem__, files))
    yield files
    FILE_ACCESS.reset(token)
