"""The `schedule` commands."""

import json

from tests.cli.shell import CHARGE


def test_a_schedule_is_added_steered_and_removed(shell):
    (shell.folder / "plan.json").write_text(json.dumps({"goal": "Charge", "steps": [CHARGE]}))
    add = ["schedule", "add", "leap", "--plan", "plan.json", "--timezone", "Asia/Tokyo", "--cron"]
    bad = shell(*add, "nightly")
    assert bad.status == 2 and "0 2 * * *" in bad.err
    added = shell(*add, "0 2 29 2 *", "--actor", "ana").out
    assert "-02-29 02:00:00 JST" in added and "No worker is polling" in added
    assert "(paused)" in shell("schedule", "pause", "leap").out
    run = shell("schedule", "trigger", "leap").out.strip()
    assert "still open" in shell("schedule", "trigger", "leap").err
    assert (shell("resume", run).status, shell.ledger) == (0, ["charge 5"])
    assert "leap" in shell("status", run).out.replace(run, "")
    shell("schedule", "resume", "leap")
    (listed,) = shell("schedule", "list", "--json").json
    assert (listed["state"], listed["actor"], listed["last_run"]["id"]) == ("active", "ana", run)
    assert "Did you mean 'leap'" in shell("schedule", "remove", "laep").err
    shell("schedule", "remove", "leap")
    assert "no schedules" in shell("schedule", "list").out
