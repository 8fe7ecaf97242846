"""The knowledge base: add, search, list and remove."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Row, select
from sqlalchemy.exc import DBAPIError, TimeoutError

from sagaplan.errors import BadInput, NotFound, SagaplanError
from sagaplan.knowledge import files, index, lexical, ranking, tables
from sagaplan.knowledge.config import KnowledgeConfig
from sagaplan.knowledge.filters import filter_of, refuse_unknown_keys
from sagaplan.knowledge.hits import MOST_HITS, Hit, Where
from sagaplan.knowledge.models import Models, Unavailable
from sagaplan.knowledge.passages import storable
from sagaplan.knowledge.vectors import Nearest
from sagaplan.plan.jsondata import clean
from sagaplan.plan.problems import did_you_mean
from sagaplan.settings import Settings
from sagaplan.store.database import open_engine, transaction

_SHORTLIST = 200
_PASSAGES_A_COMMIT = 1000
_TEXTS_A_REQUEST = 32
_LONGEST_QUERY = 4000

Progress = Callable[[str, int, int], None]
"""Told what is being done, how much of it is done, and how much there is."""


@dataclass
class Report:
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Why each file was skipped, and what was left out of the others."""


@dataclass(frozen=True)
class Source:
    source: str
    passages: int
    metadata: dict[str, Any]


def _quietly(doing: str, done: int, total: int) -> None:
    return None


class KnowledgeBase:
    """One collection in the store's database. Threads may share it, and processes may share the database."""

    def __init__(
        self, config: KnowledgeConfig | None = None, *, root: Path = Path(), database_url: str | None = None
    ) -> None:
        self._config = config or KnowledgeConfig()
        self._root = root.resolve()
        self._engine = open_engine(database_url or Settings.load().store_url())
        self._models = Models(self._config, self._root)
        self._nearest = Nearest()
        self._prepared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._models.close()
        self._engine.dispose()

    def add(
        self,
        paths: Iterable[str | os.PathLike[str]],
        *,
        metadata: Mapping[str, Any] | None = None,
        progress: Progress = _quietly,
    ) -> Report:
        """Index the files that are new or changed, each whole or not at all, and drop those that are gone."""
        found = files.find(map(Path, paths), self._root)
        known = self._known()
        report = Report(skipped=list(found.unreadable), warnings=list(found.unreadable.values()))
        if others := found.other_kinds:
            report.skipped += others
            names = ", ".join(others[:5]) + (f" and {len(others) - 5:,} more" if len(others) > 5 else "")
            report.warnings.append(f"Left out {names}. The kinds of file that can be read are {files.KINDS}.")
        batch: list[index.Version] = []
        size = 0
        for version in self._changed(found.files, known, clean(dict(metadata or {})), report, progress):
            batch.append(version)
            size += len(version.texts())
            if size >= _PASSAGES_A_COMMIT:
                self._index(batch, progress)
                batch, size = [], 0
        if batch:
            self._index(batch, progress)
        progress("Files", len(found.files), len(found.files))
        report.removed = _vanished(known, found, self._root)
        if report.removed:
            self._write(index.Change(removed=report.removed))
        return report

    def refresh(self, progress: Progress = _quietly) -> Report:
        """Add the configured paths."""
        return self.add(self._config.paths, progress=progress) if self._config.paths else Report()

    def sources(self) -> list[Source]:
        known = sorted(self._known().items())
        return [Source(name, row.passages, row.own_metadata | row.given_metadata) for name, row in known]

    def remove(self, paths: Iterable[str | os.PathLike[str]]) -> list[str]:
        """Take files, or all the files under folders, out of the index, and return their names."""
        known = self._known()
        names: set[str] = set()
        for path in paths:
            place = files.name_of(Path(path), self._root)
            under = [place] if place in known else [name for name in known if files.is_under(name, place)]
            if not under:
                hint = did_you_mean(place, known) or " See what is there with: sagaplan knowledge list"
                raise NotFound(f"The knowledge base has nothing from {place}.{hint}")
            names.update(under)
        self._write(index.Change(removed=sorted(names)))
        return sorted(names)

    def search(self, query: str, limit: int = 5, *, where: Where | None = None) -> list[Hit]:
        """Give the best passages first."""
        query = storable(query).strip()[:_LONGEST_QUERY]
        if not query:
            raise BadInput("The query is empty. Give some words to search for.")
        if not 1 <= limit <= MOST_HITS:
            raise BadInput(f"A search gives from 1 to {MOST_HITS} hits, not {limit}. Change the limit.")
        model, reranks = self._config.embeddings, bool(self._config.reranker)
        vector = self._models.embed([query], "query")[0] if model else None
        narrowed, size = filter_of(where), max(_SHORTLIST, 5 * limit)
        with self._reading() as (connection, collection):
            if collection is None or not collection.passages:
                return []
            matches = lexical.search(connection, collection, query, narrowed, size)
            if vector:
                index.refuse_mismatch(collection, model, vector)
                cosines = self._nearest.search(connection, collection, vector, narrowed, size)
                matches = replace(matches, scores=ranking.fuse(matches.scores, cosines))
            if where and not matches.scores:
                refuse_unknown_keys(connection, collection.id, where)
            best = ranking.best(connection, matches, max(limit, ranking.RERANKED) if reranks else limit)
            best = [ranking.with_neighbours(connection, one, self._config.neighbours) for one in best]
        if reranks and best:
            best = ranking.rerank(best, lambda texts: self._models.rerank(query, texts))
        return [candidate.hit() for candidate in best[:limit]]

    def _changed(
        self,
        paths: Mapping[str, Path],
        known: Mapping[str, Row[Any]],
        metadata: Mapping[str, Any],
        report: Report,
        progress: Progress,
    ) -> Iterator[index.Version]:
        for done, (name, path) in enumerate(paths.items()):
            progress("Files", done, len(paths))
            old = known.get(name)
            given = {**(old.given_metadata if old else {}), **metadata}
            try:
                data = files.load(path, name)
                digest = sha256(data).hexdigest()
                if old and (old.digest, old.given_metadata) == (digest, given):
                    report.unchanged.append(name)
                    continue
                content = files.read(data, name)
            except SagaplanError as error:
                report.skipped.append(name)
                report.warnings.append(error.message + (" Its earlier version stays indexed." if old else ""))
                continue
            (report.updated if old else report.added).append(name)
            report.warnings += content.warnings
            yield index.Version(name, digest, content, given)

    def _index(self, versions: Sequence[index.Version], progress: Progress) -> None:
        model = self._config.embeddings
        texts = list(dict.fromkeys(text for version in versions for text in version.texts()))
        vectors: dict[str, bytes] = {}
        with self._reading() as (connection, collection):
            index.refuse_mismatch(collection, model)
            if model and collection:
                vectors = index.stored_vectors(connection, collection.id, [one.name for one in versions])
        new = sorted((text for text in texts if model and text not in vectors), key=len)
        for number, batch in enumerate(tables.batches(new, _TEXTS_A_REQUEST)):
            embedded = self._models.embed(batch, "document")
            index.refuse_mismatch(collection, model, embedded[0])
            vectors.update(zip(batch, embedded, strict=True))
            progress("Embeddings", number * _TEXTS_A_REQUEST + len(batch), len(new))
        terms = {text: lexical.terms_to_store(text) for text in texts}
        self._write(index.Change(versions, model=model, terms=terms, vectors=vectors))

    def _known(self) -> dict[str, Row[Any]]:
        with self._reading() as (connection, collection):
            if collection is None:
                return {}
            query = select(tables.sources).where(tables.sources.c.collection == collection.id)
            return {row.name: row for row in connection.execute(query)}

    @contextmanager
    def _reading(self) -> Iterator[tuple[Connection, Row[Any] | None]]:
        with self._database(), transaction(self._engine, write=False) as connection:
            yield connection, index.find_collection(connection, self._config.collection)

    def _write(self, change: index.Change) -> None:
        with self._database():
            index.write(self._engine, self._config.collection, change)

    @contextmanager
    def _database(self) -> Iterator[None]:
        try:
            if not self._prepared:
                tables.prepare(self._engine)
                self._prepared = True
            yield
        except (DBAPIError, TimeoutError) as error:
            fault = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(
                f"Cannot use the knowledge index in {self._engine.url!r}: {fault}. "
                "Check the database and SAGAPLAN_DATABASE_URL, then try again."
            ) from error


def _vanished(known: Iterable[str], found: files.Found, root: Path) -> list[str]:
    return [
        name
        for name in known
        if name not in found.files
        and any(files.is_under(name, folder) for folder in found.folders)
        and not any(files.is_under(name, folder) for folder in found.unreadable)
        and not os.path.exists(root / name)
    ]
