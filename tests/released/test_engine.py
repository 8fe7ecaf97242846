"""A run that release 0.1.0 began gets the same commands and events from today's engine, byte for byte."""

import json
import lzma
from pathlib import Path
from typing import get_args

import pytest

from sagaplan.engine.events import RunEvent
from tests.released.driver import Driver
from tests.released.simulation import digest, simulate

FOLDER = Path(__file__).parent / "format1" / "engine"
DIGESTS = (FOLDER / "digests.txt").read_text().split()
PARTS = 4


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, PARTS))]
)
def test_random_runs_go_exactly_as_they_did(part):
    seeds = range(part, len(DIGESTS), PARTS)
    assert [seed for seed in seeds if digest(simulate(Driver(), seed)) != DIGESTS[seed]] == []


def test_a_state_saved_in_mid_flight_goes_on_exactly_as_it_did():
    lines = lzma.decompress((FOLDER / "states.jsonl.xz").read_bytes()).splitlines()
    loaded, changed = [], []
    for saved in map(json.loads, lines):

        def upgrade(run, saved=saved):
            if (run.salt, run.moves) == (saved["salt"], saved["move"]):
                run.driver.load(saved["state"].encode())
                loaded.append(saved["seed"])

        if digest(simulate(Driver(), saved["seed"], upgrade)) != DIGESTS[saved["seed"]]:
            changed.append(saved["seed"])
    assert (len(loaded), changed) == (len(lines), [])


def test_each_type_of_event_still_has_the_data_that_it_had():
    released = json.loads((FOLDER / "event_data.json").read_text())
    declared = {
        kind: event.model_fields
        for event in get_args(RunEvent)
        for kind in get_args(event.model_fields["type"].annotation)
    }
    assert [(kind, key) for kind, keys in released.items() for key in keys if key not in declared[kind]] == []
