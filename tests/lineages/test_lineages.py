"""Seeded lineages keep every promise, and the same test finds the faults of release 0.1.0."""

import json
import os
import subprocess
import sys

import pytest

from tests.released.unpacking import ROOT, unpack

SITUATIONS = {
    *("completed", "failed", "cancelled", "retries completed", "retries failed", "retries cancelled"),
    *("planner asked for failure", "planner asked for reflect", "planner asked for outdated"),
    *("plan_confirmed", "step_degraded", "step_unknown", "step_compensated", "compensation_failed"),
    *("attention_withdrawn", "REJECTED", "REPEATED_ACTION", "WORKER_LOST"),
    *("CONFLICT", "STALE_REQUEST", "NOT_RESOLVABLE", "NOT_RETRYABLE"),
    *("edits", "items", "defaults", "writes by hand"),
}


def played(count, parts, package):
    """Returns what the lineages came across, and by promise the seeds that break it."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.lineages", str(count), "--parts", parts],
        cwd=package,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(package), str(ROOT)])},
        capture_output=True,
        text=True,
    )
    assert done.stdout, done.stderr[-5000:]
    report = json.loads(done.stdout)
    return report["seen"], report["seeds that break a promise"]


def test_seeded_lineages_meet_every_situation_and_break_no_promise():
    seen, broken = played(300, "today", ROOT)

    assert broken == {}, "Play one again with: python -m tests.lineages 1 --first SEED"
    assert SITUATIONS - seen.keys() == set()


@pytest.mark.slow
def test_the_oracle_finds_the_faults_of_the_release(tmp_path):
    unpack(tmp_path)

    seen, broken = played(400, "released", tmp_path)

    assert seen["completed"] > 100
    assert [promise for promise in broken if promise.startswith("no crash")] == []
    assert broken.keys() >= {
        "no effect twice",
        "no write on an undone write's value",
        "a compensation is tried afresh",
        "a rollback undoes all that it can",
    }
