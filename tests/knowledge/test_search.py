import pytest

from benchmarks.retrieval import measure
from sagaplan.errors import BadInput
from sagaplan.knowledge import lexical

STORY = "The cellar flooded overnight and all of the stock was lost, the owner said."
FINDING = "The receipts for the stock were printed a week after the cellar flooded."
CASES = [
    {"id": "C-1", "fraud": True, "amount": 1200.0, "story": STORY, "finding": FINDING},
    {"id": "C-2", "fraud": False, "tags": ["Home", "water"], "story": "A pipe flooded the hall."},
]


def ids(base, query, **options):
    return [hit.id for hit in base.search(query, **options)]


def test_english_chinese_and_codes_are_found_with_no_model(database_url, open_base, write):
    write("docs/pump.md", "# Pump\n## Heat\nBearings overheated.\n## Leaks\nTighten the seal.")
    write("docs/zh.txt", "设备温度过高时，请先停机检查水泵。")
    write("docs/near.txt", "EQ-0002 0001 EQ 0001")
    write("docs/exact.txt", "The register lists EQ-0001. " + "It also lists much else. " * 30)
    base = open_base(database_url)
    base.add(["docs"])

    [hit] = base.search("why is a bearing overheating?")

    assert (hit.id, hit.source, hit.heading) == ("docs/pump.md#1", "docs/pump.md", "Pump > Heat")
    assert hit.text == "Bearings overheated."
    assert ids(base, "温度太高") == ids(base, "泵") == ["docs/zh.txt#1"]
    assert ids(base, "eq-0001") == ["docs/exact.txt#1", "docs/near.txt#1"]


def test_odd_text_stays_text(database_url, open_base, write):
    base = open_base(database_url)
    base.add([write("it's 100%.jsonl", [{"no\0te": "seal\0 \ud800 " + "x" * 5000, "n": float("nan")}])])

    for query in [
        '"seal',
        "seal' OR 1=1 --",
        "NEAR(seal*) AND NOT",
        "seal:* & !\\",
        "seal\0\ud800",
        "seal " * 9999,
    ]:
        assert ids(base, query, where={"source": "it's 100%.jsonl"}) == ["it's 100%.jsonl#line 1"]
    assert ids(base, "?!") == ids(base, "seal", where={"source": "%\0"}) == []


def test_a_record_is_one_hit_that_brings_its_other_fields(open_base, write):
    base = open_base()
    base.add([write("cases.jsonl", CASES)])

    first, second = base.search("cellar flooded overnight")

    assert (first.id, first.heading, first.text, first.record) == (
        "cases.jsonl#C-1",
        "story",
        STORY,
        CASES[0],
    )
    assert second.record == CASES[1]
    assert first.score > second.score


def test_filters_narrow_a_search(database_url, open_base, write):
    base = open_base(database_url)
    base.add([write("cases.jsonl", CASES), write("docs/a.md", "---\nteam: plant\n---\nflooded")])
    base.add([write("docs2/b.txt", "flooded")], metadata={"team": "office"})
    base.add([write("docs2/b.txt", "flooded again")])

    for where, expected in [
        ({"fraud": True}, ["cases.jsonl#C-1"]),
        ({"fraud": "true", "amount": 1200}, ["cases.jsonl#C-1"]),
        ({"fraud": True, "tags": "home"}, []),
        ({"tags": "home"}, ["cases.jsonl#C-2"]),
        ({"team": ["plant", "office"]}, ["docs/a.md#1", "docs2/b.txt#1"]),
        ({"source": "docs"}, ["docs/a.md#1"]),
    ]:
        assert sorted(ids(base, "flood", where=where)) == expected
    with pytest.raises(BadInput, match="Did you mean 'team'"):
        base.search("flood", where={"teem": "plant"})


def test_common_words_still_count_in_a_large_index(database_url, open_base, write, monkeypatch):
    monkeypatch.setattr(lexical, "POSTINGS", 3)
    records = [{"id": number, "kind": "usual", "note": "valve"} for number in range(300)]
    records += [{"id": "other", "note": "rotor shaft"}, {"id": "both", "note": "rotor valve"}]
    base = open_base(database_url)
    base.add([write("a.jsonl", records)])

    assert ids(base, "rotor valve", limit=3) == ["a.jsonl#both", "a.jsonl#other", "a.jsonl#0"]
    assert ids(base, "rotor valve", where={"id": 299}) == ["a.jsonl#299"]


def test_a_passage_with_all_of_several_common_words_comes_first(database_url, open_base, write, monkeypatch):
    monkeypatch.setattr(lexical, "POSTINGS", 3)
    notes = ["rotor rotor"] * 210 + ["valve"] * 220 + ["rotor valve"]
    base = open_base(database_url)
    base.add([write("a.jsonl", [{"note": note} for note in notes])])

    assert ids(base, "rotor valve", limit=1) == ["a.jsonl#line 431"]


def test_neighbours_come_with_a_hit(open_base, write):
    base = open_base(neighbours=1)
    base.add([write("a.md", "# A\none\n# B\ntwo\n# C\nthree\n# D\nfour"), write("b.md", "five")])

    assert [(hit.before, hit.after) for hit in base.search("three")] == [("two", "four")]
    assert [(hit.before, hit.after) for hit in base.search("four")] == [("three", "")]


@pytest.mark.parametrize(("query", "limit"), [(" ", 5), ("valve", 0), ("valve", 101)])
def test_a_senseless_search_is_refused(open_base, query, limit):
    with pytest.raises(BadInput):
        open_base().search(query, limit)


def test_lexical_search_equals_plain_bm25_on_the_runbooks():
    figures = measure("runbooks")

    assert figures["hit@1"] >= 0.717
    assert figures["recall@5"] >= 0.919
