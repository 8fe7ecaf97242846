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
NESTED_SITUATIONS = {
    *("completed", "retries completed", "retries failed", "retries cancelled", "planner asked for failure"),
    *("block_rollback_started", "item_left_out", "block fallbacks", "kept blocks", "rounds"),
    *("callback_awaited", "lock_awaited", "lock_acquired", "inner steps of a retry", "compensation_failed"),
    *("DEADLINE", "RECEIVE_TIMEOUT", "LIMIT", "REJECTED"),
}


def played(count, parts, package, *options):
    """Returns what the lineages came across, and by promise the seeds that break it."""
    done = subprocess.run(
        [sys.executable, "-m", "tests.lineages", str(count), "--parts", parts, *options],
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
    assert SITUATIONS - {name for name, count in seen.items() if count} == set()


def test_so_do_lineages_with_blocks_loops_callbacks_and_locks():
    seen, broken = played(150, "today", ROOT, "--nested")

    assert broken == {}, "Play one again with: python -m tests.lineages 1 --first SEED --nested"
    assert NESTED_SITUATIONS - {name for name, count in seen.items() if count} == set()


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
