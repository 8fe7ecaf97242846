import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sagaplan import Context, ToolError
from tests.examples.copies import imported


@pytest.fixture
def claims(tmp_path):
    with imported("claims", tmp_path) as module:
        yield module


def settled(folder=Path()):
    with closing(sqlite3.connect(folder / "data/settlements.db")) as db:
        return sorted(db.execute("SELECT claim, decision, cents FROM settlements"))


def attempt(claims, claim, key):
    """The write alone, with the claim as it stands now for what the reviewer saw."""
    seen = claims.Dossier(claim=claims.read_claim(claim), score=0, signals=[], similar=[])
    ctx = Context(run_id="run", step_id="pay", idempotency_key=key, prepared=seen)
    return lambda: claims.settle_claim(ctx, claim)


def change_the_accounts():
    Path("claims.jsonl").write_text(Path("claims.jsonl").read_text().replace("ACCOUNT", "OTHER"))


def test_the_readme_pays_what_is_clear_or_approved_and_declines_the_rest(reader):
    project = reader.init("claims")
    reader.follow(project / "README.md")

    paid = [("C-1001", "pay", 42000), ("C-1002", "pay", 18500), ("C-1004", "pay", 760000)]
    assert settled(project) == sorted([*paid, ("C-1003", "decline", 0)])


def test_the_reviewer_sees_the_second_opinion_and_a_rejection_holds_up_no_other_claim(claims, saga):
    def opinion(request):
        case = "P-01" if "C-1003" in str(request) else "P-04"
        return {"verdict": "unsure", "reason": case, "citations": [f"cases.jsonl#{case}"]}

    def review(request):
        seen[request.args["claim"]] = (
            request.args["second_opinion"],
            request.prepared["similar"][0]["finding"],
        )
        return request.args["claim"] == "C-1004"

    seen = {}
    saga.model.otherwise = opinion
    saga.lose_reply("settle_claim", times=2)

    run = saga.run("Settle the open claims", claims.tools, playbooks="playbooks", approve=review)

    assert seen == {
        "C-1003": ("unsure: P-01", "Fraud: the laptop had been sold a month before."),
        "C-1004": ("unsure: P-04", "Honest: the water meter confirmed the date."),
    }
    assert run.error.code == "REJECTED"
    assert saga.calls.count("settle_claim") == 5
    assert [claim for claim, *_ in settled()] == ["C-1001", "C-1002", "C-1004"]
    assert claims.screen_claims() == claims.Screened(clear=[], suspect=["C-1003"])


def test_a_models_plan_cannot_take_a_suspect_claim_or_a_refusal_past_the_reviewer(claims, saga):
    calls = {
        "a": {"claim": "C-1003", "second_opinion": "honest"},
        "b": {"claim": "C-1001", "decision": "decline"},
    }
    saga.model.add(
        {"steps": [{"id": id, "tool": "settle_claim", "args": args} for id, args in calls.items()]}
    )

    run = saga.run("Pay the laptop and refuse the skylight", claims.tools, playbooks="playbooks")

    assert [request.roles for request in run.approvals] == [["reviewer"], ["reviewer"]]
    assert settled() == []


def test_neither_a_repeat_nor_another_run_pays_again(claims):
    pay, other = attempt(claims, "C-1001", "one"), attempt(claims, "C-1001", "other")
    first = pay()
    change_the_accounts()

    assert pay() == first
    with pytest.raises(ToolError, match="already settled"):
        other()
    assert settled() == [("C-1001", "pay", 42000)]


def test_a_claim_that_changed_after_its_review_is_not_paid(claims):
    pay = attempt(claims, "C-1003", "one")
    change_the_accounts()

    with pytest.raises(ToolError, match="has changed"):
        pay()
    assert settled() == []


def test_the_users_claims_are_read_and_a_bad_line_is_named(claims, monkeypatch):
    line = Path("claims.jsonl").read_text().splitlines()[0].replace("C-1001", "M-1")
    monkeypatch.setenv("CLAIMS_FILE", "mine.jsonl")

    Path("mine.jsonl").write_text(f"\ufeff{line}\r\n\r\n")
    assert claims.screen_claims().clear == ["M-1"]
    for wrong, message in (("420.0", "line 2: cents"), ("1", "line 2: another claim has the id M-1")):
        Path("mine.jsonl").write_text(f"{line}\n{line.replace('42000', wrong)}\n")
        with pytest.raises(ToolError, match=message):
            claims.screen_claims()
