"""Telling a hit from "nothing relevant"."""

import pytest

from benchmarks.relevance import measure
from sagaplan.connectors.knowledge import KnowledgeConfig, knowledge_tools
from sagaplan.errors import BadInput

MANUAL = """# Heat
If the pump is overheating, close its valve and let it cool.
# Leaks
If the pump has a leak, tighten the seal. Record it in the company log.
# Noise
A loud pump, such as EQ-0001, needs a new bearing.
"""
UNRELATED = "Which company won the football cup?"


@pytest.fixture
def tools(write, tmp_path):
    return knowledge_tools(KnowledgeConfig(paths=[write("a.md", MANUAL)]), root=tmp_path)


@pytest.mark.parametrize(
    ("query", "headings"),
    [
        ("How do I fix an overheating pump?", {"Heat"}),
        ("pump", {"Heat", "Leaks", "Noise"}),
        ("Tell me everything that anyone ever wrote about EQ-0001", {"Noise"}),
        (UNRELATED, set()),
    ],
)
def test_only_relevant_hits_are_kept_if_that_is_asked_for(open_base, write, query, headings):
    base = open_base()
    base.add([write("a.md", MANUAL)])

    assert {hit.heading for hit in base.search(query, min_relevance=0.5)} == headings
    assert {hit.heading for hit in base.search(query) if hit.relevance >= 0.5} == headings
    assert base.search(query)


def test_the_nearest_meaning_is_not_relevant_for_being_the_nearest(open_base, write, endpoint):
    base = open_base(embeddings="small", embeddings_url=endpoint.url)
    base.add([write("a.txt", "leak"), write("b.txt", "noise")])

    assert [hit.text for hit in base.search("drips", min_relevance=0.5)] == ["leak"]
    assert base.search("hot", min_relevance=0.5) == []


def test_a_relevance_off_the_scale_is_refused(open_base):
    with pytest.raises(BadInput, match="from 0 to 1"):
        open_base().search("pump", min_relevance=50)


@pytest.mark.parametrize(("query", "result"), [("overheating pump", ["Heat"]), (UNRELATED, [])])
async def test_a_plan_gets_no_hits_when_nothing_is_relevant(start, query, result):
    find = {"id": "find", "tool": "search_knowledge", "args": {"query": query, "min_relevance": 0.5}}
    run = await start([find], plan={"result": "${find[*].heading}"})
    assert (await run.result()).result == result


@pytest.mark.slow
def test_runbooks_answer_alerts_and_not_trivia():
    figures = measure("runbooks")
    assert min(figures["kept"], figures["given no hit"]) > 0.9
