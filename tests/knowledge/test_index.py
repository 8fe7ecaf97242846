from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from sagaplan.errors import NotFound, SetupError
from sagaplan.knowledge import lexical, tables
from sagaplan.store.database import open_engine, transaction


def found(base, query):
    return [hit.source for hit in base.search(query)]


def test_adding_again_indexes_only_what_changed(database_url, open_base, write):
    write("docs/same.txt", "valve")
    write("docs/edited.txt", "gasket valve")
    gone = write("docs/gone.txt", "bearing valve")
    write("docs-old/kept.txt", "flange")
    base = open_base(database_url)
    base.add(["docs", "docs-old"])
    write("docs/edited.txt", "washer valve")
    write("docs/new.md", "rotor")
    gone.unlink()

    report = base.add(["docs"])

    assert (report.added, report.updated) == (["docs/new.md"], ["docs/edited.txt"])
    assert (report.unchanged, report.removed) == (["docs/same.txt"], ["docs/gone.txt"])
    assert found(base, "gasket bearing") == []
    assert found(base, "washer") == ["docs/edited.txt"]
    fresh = open_base(database_url, collection="fresh")
    fresh.add(["docs", "docs-old"])
    scores = [{hit.id: hit.score for hit in one.search("valve flange rotor")} for one in (base, fresh)]
    assert scores[0] == scores[1]


def test_a_change_that_fails_halfway_leaves_the_old_version(database_url, open_base, write, monkeypatch):
    base = open_base(database_url)
    base.add([write("a.txt", "gasket")])

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lexical, "_recount", interrupted)
        base.add([write("a.txt", "washer")])

    assert (found(base, "gasket"), found(base, "washer")) == (["a.txt"], [])
    assert base.add(["a.txt"]).updated == ["a.txt"]


def test_a_broken_file_is_named_and_costs_only_itself(open_base, write, tmp_path):
    base = open_base()
    base.add([write("docs/cases.jsonl", [{"part": "gasket"}])])
    write("docs/cases.jsonl", "{broken")
    write("docs/good.txt", "valve")
    write("docs/sheet.xlsx", "valve")
    write("docs/.git/hidden.txt", "valve")
    (tmp_path / "docs/dangling.txt").symlink_to("nowhere")

    report = base.add(["docs"])

    assert sorted(report.skipped) == ["docs/cases.jsonl", "docs/dangling.txt", "docs/sheet.xlsx"]
    assert all(name in " ".join(report.warnings) for name in report.skipped)
    assert sorted(found(base, "gasket valve")) == ["docs/cases.jsonl", "docs/good.txt"]


def test_a_mistyped_path_changes_nothing(open_base, write):
    base = open_base()
    base.add([write("a.txt", "valve")])

    with pytest.raises(NotFound, match="dosc"):
        base.add([write("b.txt", "valve"), "dosc"])
    with pytest.raises(NotFound, match=r"Did you mean 'a\.txt'"):
        base.remove(["a.txt", "a.text"])

    assert found(base, "valve") == ["a.txt"]


def test_collections_stay_apart(database_url, open_base, write):
    ours, theirs = open_base(database_url), open_base(database_url, collection="theirs")
    ours.add([write("docs/a.txt", "valve")])
    theirs.add([write("docs/a.txt", "gasket")])

    assert found(ours, "gasket") == []
    assert ours.remove(["docs"]) == ["docs/a.txt"]
    assert (ours.sources(), found(ours, "valve")) == ([], [])
    assert found(theirs, "gasket") == ["docs/a.txt"]


def test_several_may_create_and_fill_the_index_at_once(database_url, open_base, write):
    write("docs/a.txt", "valve")
    bases, start = [open_base(database_url) for _ in range(4)], Barrier(4)

    def add(base):
        start.wait()
        base.add(["docs"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, bases))

    assert found(bases[0], "valve") == ["docs/a.txt"]


def test_a_newer_format_is_refused(open_base, tmp_path):
    url = f"sqlite:///{tmp_path / 'index.db'}"
    open_base(url).sources()
    engine = open_engine(url)
    with transaction(engine) as connection:
        connection.execute(tables.formats.update().values(number=tables.FORMAT + 1))
    engine.dispose()

    with pytest.raises(SetupError, match="Upgrade sagaplan") as raised:
        open_base(url).search("valve")
    assert raised.value.code == "KNOWLEDGE_FORMAT"


def test_a_database_that_cannot_be_opened_is_named(open_base, write):
    with pytest.raises(SetupError, match=r"junk\.db") as raised:
        open_base(f"sqlite:///{write('junk.db', 'not a database' * 100)}").search("valve")
    assert raised.value.code == "KNOWLEDGE_UNAVAILABLE"
