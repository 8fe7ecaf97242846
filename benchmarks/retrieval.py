"""How often a search puts the right document first, on public data with published labels.

python -m benchmarks.retrieval [SET...] [--embeddings MODEL] [--reranker MODEL] [--database-url URL]

The folder that PUBLIC_DATA names has these:

- prometheus-runbooks/runbooks is content/runbooks of prometheus-operator/runbooks (Apache-2.0), less its
  _index.md files. That leaves 108 runbooks.
- prometheus-runbooks/queries.jsonl has a line for each alert of kube-prometheus (Apache-2.0). It gives the
  alert's `description`, and under `relevant` the path of the runbook of the same name, if there is one.
- xquad/xquad.en.json and xquad.zh.json are from Google DeepMind's XQuAD (CC BY-SA 4.0), with 240 paragraphs.

The manual's figures used all-MiniLM-L6-v2 on pgvector for the runbooks, with ms-marco-MiniLM-L6-v2 as the
reranker, and paraphrase-multilingual-MiniLM-L12-v2 for XQuAD. All but the first were taken on SQLite.
"""

import argparse
import json
import re
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sagaplan.knowledge.base import KnowledgeBase
from sagaplan.knowledge.config import KnowledgeConfig
from tests.support.public_data import public_data

Questions = list[tuple[str, set[str]]]
"""Each query, with the sources that answer it."""


def runbooks(scratch: Path) -> tuple[Path, Questions]:
    """An alert's description, without its templates, should find the alert's runbook."""
    folder = public_data("prometheus-runbooks")
    alerts = map(json.loads, (folder / "queries.jsonl").read_text(encoding="utf-8").splitlines())
    return folder / "runbooks", [
        (
            re.sub(r"(?s)\{\{.*?\}\}", " ", alert["description"]),
            {str(folder / one) for one in alert["relevant"]},
        )
        for alert in alerts
        if alert["relevant"]
    ]


def xquad(asked_in: str, written_in: str, scratch: Path) -> tuple[Path, Questions]:
    """A question should find its paragraph. Each is a file, whose name gives nothing away."""

    def paragraphs(language: str) -> list[dict]:
        articles = json.loads((public_data("xquad") / f"xquad.{language}.json").read_bytes())["data"]
        return [paragraph for article in articles for paragraph in article["paragraphs"]]

    questions: Questions = []
    for number, (asked, written) in enumerate(zip(paragraphs(asked_in), paragraphs(written_in), strict=True)):
        file = scratch / "xquad" / str(number) / "paragraph.txt"
        file.parent.mkdir(parents=True)
        file.write_text(written["context"], encoding="utf-8")
        questions += [(one["question"], {file.relative_to(scratch).as_posix()}) for one in asked["qas"]]
    return scratch / "xquad", questions


SETS: dict[str, Callable[[Path], tuple[Path, Questions]]] = {
    "runbooks": runbooks,
    "english": partial(xquad, "en", "en"),
    "chinese": partial(xquad, "zh", "zh"),
    "chinese-on-english": partial(xquad, "zh", "en"),
}


def measure(name: str, database_url: str | None = None, **models: str | None) -> dict[str, float]:
    config = KnowledgeConfig(collection=f"benchmark-{uuid.uuid4().hex}", **models)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        folder, questions = SETS[name](scratch)
        url = database_url or f"sqlite:///{scratch / 'index.db'}"
        with KnowledgeBase(config, root=scratch, database_url=url) as base:
            base.add([folder])
            ranks = [rank_of(base, query, relevant) for query, relevant in questions]
            base.remove([folder])
    return {
        "queries": len(ranks),
        "hit@1": sum(rank == 1 for rank in ranks) / len(ranks),
        "recall@5": sum(0 < rank <= 5 for rank in ranks) / len(ranks),
    }


def rank_of(base: KnowledgeBase, query: str, relevant: set[str]) -> int:
    """The labels name documents, so count distinct sources among 20 hits. Zero is a miss."""
    found = dict.fromkeys(hit.source for hit in base.search(query, 20))
    return next((rank for rank, source in enumerate(found, 1) if source in relevant), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of: {', '.join(SETS)}")
    parser.add_argument("--embeddings")
    parser.add_argument("--reranker")
    parser.add_argument("--database-url", help="a scratch database; by default, a temporary SQLite file")
    given = parser.parse_args()
    if unknown := set(given.sets) - set(SETS):
        parser.error(f"no set is named {unknown.pop()}")
    for name in given.sets or SETS:
        public_data("prometheus-runbooks" if name == "runbooks" else "xquad", parser.error)
        got = measure(name, given.database_url, embeddings=given.embeddings, reranker=given.reranker)
        figures = f"hit@1 {got['hit@1']:.3f}  recall@5 {got['recall@5']:.3f}"
        print(f"{name:20}{got['queries']:5} queries  {figures}", flush=True)


if __name__ == "__main__":
    main()
