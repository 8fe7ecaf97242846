"""The contracts example, run on Temporal. The model is scripted, so nothing here tests a real model."""

from pathlib import Path

import pytest

from sagaplan.testing import Http
from tests.examples.copies import imported

pytestmark = pytest.mark.slow

SUPPLY = "Review samples/supply.md"
LEASE = "Review samples/lease.txt"


@pytest.fixture
def contracts(saga, tmp_path):
    saga.model.otherwise = {"concerns": []}
    with imported("contracts", tmp_path) as module:
        yield module


@pytest.fixture
def review(saga, contracts):
    return lambda goal, approve=True, **options: saga.run(
        goal, contracts.tools, playbooks="playbooks", approve=approve, **options
    )


def opinion(run):
    assert run.status == "completed", run.error
    return Path(run.result["filed"]).read_text(encoding="utf-8")


def test_the_readme_files_the_opinion_that_counsel_saw(reader):
    project = reader.init("contracts")
    reader.follow(project / "README.md")

    (filed,) = project.glob("data/opinions/*")
    (message,) = project.glob("data/outbox/*")
    assert filed.read_bytes() == (project / "opinion.md").read_bytes()
    assert filed.name in message.read_text()


def test_a_misquote_costs_one_clause_and_an_unusable_answer_leaves_it_to_the_rules(saga, review):
    def reply(body):
        concern = {"check": "payment", "concern": "See <b>this</b>."}
        if "cake boxes" in str(body):
            return {"concerns": [{**concern, "quote": "within 14 days of each order"}]}
        if "ninety" in str(body):
            return {"concerns": [{**concern, "quote": "within nine days"}]}
        return Http(400, "Refused.") if "damaged goods" in str(body) else {"concerns": []}

    saga.model.otherwise = reply
    saga.fail("look_up_credit", step="commercial.credit[1]")

    text = opinion(review(SUPPLY))

    assert "Clauses judged: 6 of 7." in text
    assert "Not judged, so read these yourself: 3. Payment." in text
    assert "Payment: A finding quotes words that are not in its clause." in text
    assert "nine days" not in text
    assert "(the model's view): See \\<b>this\\</b>.\n\n> within 14 days of each order" in text
    assert "Only the rules judged these: 4. Liability." in text
    assert "> The Buyer's liability under this agreement is unlimited." in text
    assert "Quillfeather Bakeries Ltd, credit rating A" in text
    assert "Marrowgate Packaging Ltd, the credit look-up failed" in text


def test_a_failed_search_is_retried_and_then_answered_from_the_cache(saga, review):
    assert "past.jsonl#P-03" in opinion(review(LEASE))
    saga.fail("search_past_contracts")

    text = opinion(review(SUPPLY))

    # Four searches would make twelve attempts, and the breaker opens at the fifth failure.
    assert 5 <= saga.calls.count("search_past_contracts") - 1 < 12
    assert text.count("The search failed, and nothing was cached.") == 3
    assert "the results that it gave for this check on" in text and "past.jsonl#P-03" in text


def test_past_contracts_that_cannot_be_read_are_not_reported_as_nothing_similar(review):
    Path("past.jsonl").write_text("Not a record")

    assert "The search failed, and nothing was cached." in opinion(review(LEASE))


def test_an_opinion_is_withdrawn_if_the_requester_cannot_be_told(saga, review):
    saga.lose_reply("file_opinion", times=1)
    saga.fail("tell_requester")

    run = review(LEASE)

    assert (run.status, run.standing) == ("failed", [])
    assert saga.calls[-1] == "withdraw_opinion"
    assert list(Path("data/opinions").iterdir()) == []


def test_a_rejected_opinion_is_not_filed(saga, review):
    run = review("Review samples/employment.txt", approve=False)

    assert run.error.code == "REJECTED"
    assert "No clause was found on: Social insurance." in run.step("opinion").result["summary"]
    assert "look_up_credit" not in saga.calls and not Path("data/opinions").exists()


def test_a_chinese_file_is_read_by_its_name_and_the_encoding_that_is_given(saga, review):
    name = "采购合同（终稿） V2.md"
    Path(name).write_text(Path("samples/purchase-zh.md").read_text("utf-8"), "gb18030")

    refused = review(f"审查{name}")
    assert "--input encoding=gb18030" in refused.error.message and saga.model.requests == []

    text = opinion(review(f"审查{name}", inputs={"encoding": "gb18030"}))
    assert "砚溪栖云机械有限公司, 信用等级C" in text and "改为四十五日" in text
    assert "in Chinese" in saga.model.prompt(0)


def test_a_free_goal_is_planned_and_answered_from_past_contracts(saga, review):
    search = {"id": "past", "tool": "search_knowledge", "args": {"query": "pay invoice"}}
    answer = {"answer": "45 days.", "citations": ["past.jsonl#P-01"]}
    saga.model.add({"steps": [search]}, {"action": "respond", **answer})

    assert review("What did we agree on late payment before?").result == answer
