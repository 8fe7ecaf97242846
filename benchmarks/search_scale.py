"""How lexical search and indexing grow from 10,000 passages to 100,000.

The text is generated: 60 words a passage, drawn by Zipf's law from 100,000, less the 70 commonest, which
stand for stop words. Searches of the two sizes are interleaved, and their median is reported: of CPU time on
SQLite, and of wall time on PostgreSQL, which works in other processes.

python benchmarks/search_scale.py [--database-urls SMALL LARGE]
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import accumulate, product
from pathlib import Path
from statistics import median
from unittest.mock import patch

from sagaplan.knowledge import lexical
from sagaplan.knowledge.base import KnowledgeBase

SIZES = (10_000, 100_000)
SECTIONS = 20
QUERIES = 100
WORDS = [
    "".join(letters) + "k"
    for letters in product("bdfgmnprtv", "aou", "bdfgmnprtv", "aou", *["bdfgmnprtvz"] * 2)
]
WORDS = WORDS[:100_000]
WEIGHTS = list(accumulate(1 / rank for rank in range(71, len(WORDS) + 71)))


def write_corpus(folder: Path, size: int) -> list[list[str]]:
    """The small corpus is the start of the large one, so the same queries suit both."""
    chance = random.Random(1)
    texts = [[*chance.choices(WORDS, cum_weights=WEIGHTS, k=60), f"EQ-{number:06}"] for number in range(size)]
    folder.mkdir()
    for start in range(0, size, SECTIONS):
        sections = (f"## {words[0]}\n\n{' '.join(words[1:])}\n" for words in texts[start : start + SECTIONS])
        (folder / f"manual{start}.md").write_text("\n".join(sections))
    return texts


def queries_for(texts: list[list[str]]) -> dict[str, list[str]]:
    chance = random.Random(2)
    targets = chance.sample(texts, QUERIES)

    def question(words: list[str], own: int, stray: int) -> str:
        return " ".join(chance.sample(words[:-1], own) + chance.choices(WORDS, cum_weights=WEIGHTS, k=stray))

    return {
        "8 words, 5 from one passage": [question(words, 5, 3) for words in targets],
        "3 words from one passage": [question(words, 3, 0) for words in targets],
        "a code": [words[-1] for words in targets],
        "3 of the 50 commonest words": [" ".join(chance.sample(WORDS[:50], 3)) for _ in targets],
    }


def index(base: KnowledgeBase, folder: Path, size: int) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    base.add([folder])
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    held = sum(source.passages for source in base.sources())
    if held != size:
        raise SystemExit(f"The index holds {held:,} passages, not {size:,}. Give it an empty database.")
    print(f"index {size:7,} passages: {cpu:5.1f} s of this process's CPU, {wall:5.1f} s in all", flush=True)


def compare(kind: str, queries: list[str], bases: list[KnowledgeBase], clock: Callable[[], float]) -> None:
    times: list[list[float]] = [[] for _ in bases]
    for query in queries:
        for base, taken in zip(bases, times, strict=True):
            start = clock()
            base.search(query)
            taken.append(1000 * (clock() - start))
    small, large = map(median, times)
    firsts = [bases[-1].search(query)[0].id for query in queries]
    with patch.object(lexical, "POSTINGS", 10**12):
        same = sum(
            bases[-1].search(query)[0].id == first for query, first in zip(queries, firsts, strict=True)
        )
    print(
        f"{kind:30}{small:6.1f} ms {large:6.1f} ms  x{large / small:.1f}  "
        f"same first hit as a search by every word: {same}/{len(queries)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-urls", nargs=2, help="two empty databases; by default, temporary SQLite")
    given = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = given.database_urls or [f"sqlite:///{scratch / f'{size}.db'}" for size in SIZES]
        bases = [stack.enter_context(KnowledgeBase(root=scratch, database_url=url)) for url in urls]
        for base, size in zip(bases, SIZES, strict=True):
            texts = write_corpus(scratch / str(size), size)
            index(base, scratch / str(size), size)
        for kind, queries in queries_for(texts[: SIZES[0]]).items():
            compare(kind, queries, bases, time.perf_counter if given.database_urls else time.thread_time)


if __name__ == "__main__":
    main()
