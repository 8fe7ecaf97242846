"""How well a hit's relevance tells an answer from "nothing relevant", on the data of retrieval.py.

python -m benchmarks.relevance [SET...] [--embeddings MODEL [--embeddings-url URL]]

It indexes the runbooks, or half of XQuAD's articles, and also asks the 612 questions about the other half.
The scale was fitted with those halves exchanged, but with the same alerts. The manual's figures cover search
by keywords on three sets, and all-MiniLM-L6-v2 on the two English ones.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.retrieval import Questions, runbooks
from sagaplan.knowledge.base import KnowledgeBase
from sagaplan.knowledge.config import KnowledgeConfig
from sagaplan.knowledge.hits import RELEVANT
from tests.support.public_data import public_data

Case = tuple[Path, Questions, list[str]]
"""The documents, the questions that they answer, and questions that they do not."""


def half_of_xquad(language: str, half: int, scratch: Path) -> Case:
    """Every other article is indexed, so the questions about the rest have no answer."""
    articles = json.loads((public_data("xquad") / f"xquad.{language}.json").read_bytes())["data"]
    answered: Questions = []
    indexed, others = (
        [paragraph for article in articles[start::2] for paragraph in article["paragraphs"]]
        for start in (half, 1 - half)
    )
    for number, paragraph in enumerate(indexed):
        file = scratch / "xquad" / str(number) / "paragraph.txt"
        file.parent.mkdir(parents=True)
        file.write_text(paragraph["context"], encoding="utf-8")
        answered += [(one["question"], {file.relative_to(scratch).as_posix()}) for one in paragraph["qas"]]
    return scratch / "xquad", answered, [one["question"] for paragraph in others for one in paragraph["qas"]]


def runbooks_and_trivia(half: int, scratch: Path) -> Case:
    return *runbooks(scratch), half_of_xquad("en", half, scratch)[2]


SETS: dict[str, Callable[[int, Path], Case]] = {
    "runbooks": runbooks_and_trivia,
    "english": partial(half_of_xquad, "en"),
    "chinese": partial(half_of_xquad, "zh"),
}


def measure(name: str, half: int = 1, **models: str | None) -> dict[str, float]:
    """The thresholds were chosen with half 0."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        folder, answered, unanswered = SETS[name](half, scratch)
        url = f"sqlite:///{scratch / 'index.db'}"
        with KnowledgeBase(KnowledgeConfig(**models), root=scratch, database_url=url) as base:
            base.add([folder])
            right = [
                hit for query, sources in answered for hit in base.search(query, 1) if hit.source in sources
            ]
            empty = [not base.search(query, 1, min_relevance=RELEVANT) for query in unanswered]
    return {
        "right first hits": len(right),
        "kept": sum(hit.relevance >= RELEVANT for hit in right) / len(right),
        "unanswerable": len(empty),
        "given no hit": sum(empty) / len(empty),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of: {', '.join(SETS)}")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    parser.add_argument("--embeddings")
    parser.add_argument("--embeddings-url")
    given = parser.parse_args()
    public_data("xquad", parser.error)
    for name in given.sets or SETS:
        if name == "runbooks":
            public_data("prometheus-runbooks", parser.error)
        got = measure(name, given.half, embeddings=given.embeddings, embeddings_url=given.embeddings_url)
        print(f"{name:10}", *(f"{what} {figure:.3g} " for what, figure in got.items()), flush=True)


if __name__ == "__main__":
    main()
