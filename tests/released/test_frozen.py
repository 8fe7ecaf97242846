"""What a release recorded never changes. If a guard fails, fix the code and leave the recording alone.

To freeze a new file, run this from the repository's root: sha256sum FILE >> tests/released/frozen.sha256
"""

from hashlib import sha256
from pathlib import Path

from tests.replay import histories

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def manifest():
    lines = (HERE / "frozen.sha256").read_text().splitlines()
    return [tuple(line.split(maxsplit=1)) for line in lines]


def test_no_frozen_file_has_changed_or_gone():
    changed = [
        name
        for digest, name in manifest()
        if not (ROOT / name).is_file() or sha256((ROOT / name).read_bytes()).hexdigest() != digest
    ]

    assert changed == []


def test_every_file_of_a_release_is_frozen():
    sets = [folder for folder in histories.FOLDER.iterdir() if folder.name != histories.CURRENT]
    files = [
        path for folder in (*sets, *HERE.glob("format*")) for path in folder.rglob("*") if path.is_file()
    ]
    names = {path.relative_to(ROOT).as_posix() for path in files} | {
        "sagaplan/store/migrations/versions/first.py"
    }

    assert sorted(names - {name for _, name in manifest()}) == []
