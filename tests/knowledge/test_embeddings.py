import sys
from types import SimpleNamespace

import numpy
import psycopg
import pytest

from sagaplan.errors import SetupError

MANUAL = "# One\nThe pump may overheat.\n# Two\nThe seal may leak.\n# Three\nA noise means wear."


@pytest.fixture
def hybrid(endpoint):
    return {"embeddings": "small", "embeddings_url": endpoint.url}


def test_meaning_finds_what_words_miss(database_url, open_base, write, hybrid):
    base = open_base(database_url, **hybrid)
    base.add([write("a.md", MANUAL)])

    assert base.search("drips")[0].heading == "Two"
    assert base.search("过热")[0].heading == "One"
    base.add([write("b.txt", "EQ-0001 is loud"), write("c.txt", "EQ-0002 is hot")])
    assert base.search("is EQ-0001 hot?")[0].source == "b.txt"
    assert [hit.source for hit in base.search("drips", where={"source": "c.txt"})] == ["c.txt"]
    base.remove(["a.md"])
    assert {hit.source for hit in base.search("drips")} == {"b.txt", "c.txt"}


def test_only_changed_passages_are_embedded_again(open_base, write, endpoint, hybrid):
    base = open_base(**hybrid)
    base.add([write("a.md", MANUAL)])
    endpoint.texts.clear()

    base.add([write("a.md", MANUAL.replace("wear", "damage"))])

    assert endpoint.texts == ["a\nThree\nA noise means damage."]
    assert base.search("drips")[0].heading == "Two"


def test_another_model_is_refused_until_the_collection_is_emptied(
    database_url, open_base, write, endpoint, hybrid
):
    first, other = (
        open_base(database_url, **hybrid),
        open_base(database_url, **hybrid | {"embeddings": "big"}),
    )
    first.add([write("a.md", MANUAL)])
    write("b.txt", "drip")

    with pytest.raises(SetupError, match=r"'small'.*'big'"):
        other.search("drips")
    with pytest.raises(SetupError, match=r"'small'.*no embeddings"):
        open_base(database_url).add(["b.txt"])
    endpoint.padding = [0.1, 0.1]
    with pytest.raises(SetupError, match=r"4 dimensions.*gives 5"):
        first.add(["b.txt"])

    other.remove(["a.md"])
    other.add(["a.md"])
    assert other.search("drips")[0].heading == "Two"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ((503, "{}"), "KNOWLEDGE_UNAVAILABLE"),
        ((401, '{"error": "bad key"}'), "KNOWLEDGE_MODEL"),
        ((400, '{"error": "no such model"}'), "KNOWLEDGE_MODEL"),
        ((200, "<html>"), "KNOWLEDGE_MODEL"),
        ((200, '{"data": []}'), "KNOWLEDGE_MODEL"),
        ((200, '{"data": [{"index": 0, "embedding": [0, 0, 0, 0]}]}'), "KNOWLEDGE_MODEL"),
    ],
)
def test_a_failing_endpoint_leaves_the_index_as_it_was(open_base, write, endpoint, hybrid, reply, code):
    base = open_base(**hybrid)
    base.add([write("a.txt", "leak")])
    endpoint.reply = reply

    with pytest.raises(SetupError, match="embeddings endpoint") as raised:
        base.add([write("a.txt", "noise")])

    assert raised.value.code == code
    assert [hit.text for hit in open_base().search("leak noise")] == ["leak"]


@pytest.mark.parametrize(
    ("config", "most", "sizes"),
    [
        ({}, 10, [32, 16, 8, 8, 8, 8, 8, 1]),
        ({"embeddings_batch": 10}, 10, [10, 10, 10, 10, 1]),
        ({"embeddings_batch": 100}, 100, [41]),
    ],
)
def test_the_batch_shrinks_to_what_the_endpoint_takes_or_is_set(
    open_base, write, endpoint, hybrid, config, most, sizes
):
    endpoint.most = most
    base = open_base(**hybrid, **config)
    base.add(
        [
            write(
                "a.md",
                "".join(f"# {n}\nPart {n} {'may leak' if n == 17 else 'is fine'}.\n" for n in range(41)),
            )
        ]
    )

    assert endpoint.sizes == sizes
    assert base.search("drips")[0].heading == "17"


def test_only_the_configured_key_is_sent(open_base, endpoint, hybrid, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-planner")
    monkeypatch.setenv("OUR_KEY", "for-embeddings")

    open_base(**hybrid).search("leak")
    open_base(**hybrid, embeddings_key="${OUR_KEY}").search("leak")

    assert endpoint.keys == ["Bearer none", "Bearer for-embeddings"]


def test_a_reranker_reorders_hits_but_never_above_an_exact_code(open_base, write, monkeypatch):
    def predict(pairs, **_):
        return [9.0 if "fix" in text else -9.0 for _, text in pairs]

    library = SimpleNamespace(CrossEncoder=lambda _: SimpleNamespace(predict=predict))
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    base = open_base(reranker="judge")
    base.add([write("a.txt", "seal seal EQ-0001"), write("b.txt", "fix the seal of EQ-0002 with tape")])

    assert open_base().search("seal")[0].source == "a.txt"
    assert [hit.source for hit in base.search("seal", 1)] == ["b.txt"]
    assert base.search("seal EQ-0001")[0].source == "a.txt"


def test_a_local_model_sees_the_end_of_a_passage_longer_than_its_limit(open_base, write, monkeypatch):
    def encode(texts, **_):
        heads = [text.split()[:10] for text in texts]
        return numpy.array([[float("leak" in head or "drip" in head), 0.1] for head in heads])

    tokenizer = SimpleNamespace(tokenize=lambda text, **_: text.split())
    model = SimpleNamespace(
        max_seq_length=10, tokenizer=tokenizer, encode_query=encode, encode_document=encode
    )
    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=lambda _: model)
    )
    base = open_base(embeddings="local")
    base.add([write("a.txt", "word " * 24), write("b.txt", "word " * 23 + "leak")])

    assert base.search("drip")[0].source == "b.txt"


def test_a_local_model_without_its_extra_gives_the_install_command(open_base, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)

    with pytest.raises(SetupError, match=r"pip install '\.\[embeddings\]'"):
        open_base(embeddings="local").add([write("a.txt", "leak")])


def test_pgvector_holds_the_vectors_where_it_is_installed(postgres, open_base, write, hybrid):
    url = postgres.new_database()
    with psycopg.connect(url.replace("+psycopg", ""), autocommit=True) as database:
        if not database.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchone():
            pytest.skip("This PostgreSQL has no pgvector.")
        open_base(url, **hybrid).add([write("a.md", MANUAL)])

        assert database.execute("SELECT count(*) FROM knowledge_vectors_1").fetchone() == (3,)
