"""The knowledge base: add, search, list and remove."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Row, select
from sqlalchemy.exc import DBAPIError, TimeoutError

from sagaplan.errors import BadInput, NotFound, SagaplanError
from sagaplan.knowledge import files, index, lexical, ranking, tables
from sagaplan.knowledge.config import KnowledgeConfig
from sagaplan.knowledge.filters import build_filter, check_filter_keys
from sagaplan.knowledge.hits import MAX_HITS, RELEVANT, Hit, Where
from sagaplan.knowledge.models import Models, Unavailable
from sagaplan.knowledge.passages import sanitize
from sagaplan.knowledge.upgrade import upgrade
from sagaplan.knowledge.vectors import VectorSearch
from sagaplan.plan.jsondata import clean
from sagaplan.plan.problems import did_you_mean
from sagaplan.settings import Settings
from sagaplan.store.database import open_engine, transaction

_SHORTLIST_SIZE = 200
_PASSAGES_PER_COMMIT = 1000
_MAX_QUERY_LENGTH = 4000

Progress = Callable[[str, int, int], None]
"""A callback that receives the name of the stage, the number of items done, and the total."""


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


def _no_progress(stage: str, done: int, total: int) -> None:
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
        self._vector_search = VectorSearch()
        self._prepared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._models.close()
        self._engine.dispose()

    def fail_fast(self) -> None:
        """From now on, report a busy embeddings endpoint at once, because the caller waits for it."""
        self._models.patient = False

    def add(
        self,
        paths: Iterable[str | os.PathLike[str]],
        *,
        metadata: Mapping[str, Any] | None = None,
        progress: Progress = _no_progress,
    ) -> Report:
        """Index the files that are new or changed, and remove those that were deleted from the folders.

        Each file is indexed completely or not at all.
        """
        found = files.find(map(Path, paths), self._root)
        indexed = self._indexed_sources()
        report = Report(skipped=list(found.unreadable), warnings=list(found.unreadable.values()))
        if others := found.unsupported:
            report.skipped += others
            names = ", ".join(others[:5]) + (f" and {len(others) - 5:,} more" if len(others) > 5 else "")
            report.warnings.append(
                f"Left out {names}. The kinds of file that can be read are {files.SUPPORTED_SUFFIXES}."
            )
        batch: list[index.SourceVersion] = []
        size = 0
        for version in self._changed_versions(
            found.files, indexed, clean(dict(metadata or {})), report, progress
        ):
            batch.append(version)
            size += len(version.texts())
            if size >= _PASSAGES_PER_COMMIT:
                self._index(batch, progress)
                batch, size = [], 0
        if batch:
            self._index(batch, progress)
        progress("Files", len(found.files), len(found.files))
        report.removed = _deleted_files(indexed, found, self._root)
        if report.removed:
            self._write(index.Change(removed=report.removed))
        return report

    def refresh(self, progress: Progress = _no_progress) -> Report:
        """Add the configured paths."""
        return self.add(self._config.paths, progress=progress) if self._config.paths else Report()

    def sources(self) -> list[Source]:
        indexed = sorted(self._indexed_sources().items())
        return [Source(name, row.passages, row.own_metadata | row.given_metadata) for name, row in indexed]

    def remove(self, paths: Iterable[str | os.PathLike[str]]) -> list[str]:
        """Take files, or all the files under folders, out of the index, and return their names."""
        indexed = self._indexed_sources()
        names: set[str] = set()
        for path in paths:
            prefix = files.source_name(Path(path), self._root)
            under = (
                [prefix] if prefix in indexed else [name for name in indexed if files.is_under(name, prefix)]
            )
            if not under:
                hint = did_you_mean(prefix, indexed) or " See what is there with: sagaplan knowledge list"
                raise NotFound(f"The knowledge base has nothing from {prefix}.{hint}")
            names.update(under)
        self._write(index.Change(removed=sorted(names)))
        return sorted(names)

    def search(
        self, query: str, limit: int = 5, *, where: Where | None = None, min_relevance: float = 0
    ) -> list[Hit]:
        """Return the passages that match the query, best first."""
        query = sanitize(query).strip()[:_MAX_QUERY_LENGTH]
        if not query:
            raise BadInput("The query is empty. Give some words to search for.")
        if not 1 <= limit <= MAX_HITS:
            raise BadInput(f"A search gives from 1 to {MAX_HITS} hits, not {limit}. Change the limit.")
        if not 0 <= min_relevance <= 1:
            raise BadInput(f"Relevance is from 0 to 1, not {min_relevance}. Try {RELEVANT}.")
        model, reranks = self._config.embeddings, bool(self._config.reranker)
        vector = self._models.embed([query], "query")[0] if model else None
        condition, size = build_filter(where), max(_SHORTLIST_SIZE, 5 * limit)
        with self._read_transaction() as (connection, collection):
            if collection is None or not collection.passages:
                return []
            matches = lexical.search(connection, collection, query, condition, size)
            if vector:
                index.check_embedding_model(collection, model, vector)
                cosines = self._vector_search.search(connection, collection, vector, condition, size)
                matches = ranking.fuse(matches, cosines)
            if where and not matches.scores:
                check_filter_keys(connection, collection.id, where)
            matches = ranking.at_least(matches, min_relevance)
            best = ranking.top_candidates(
                connection, matches, max(limit, ranking.RERANK_CANDIDATES) if reranks else limit
            )
            best = [
                ranking.with_neighbours(connection, candidate, self._config.neighbours) for candidate in best
            ]
        if reranks and best:
            best = ranking.rerank(best, lambda texts: self._models.rerank(query, texts))
        return [candidate.hit() for candidate in best[:limit]]

    def _changed_versions(
        self,
        paths: Mapping[str, Path],
        indexed: Mapping[str, Row[Any]],
        metadata: Mapping[str, Any],
        report: Report,
        progress: Progress,
    ) -> Iterator[index.SourceVersion]:
        """Read and yield the files that are new or changed, and note every file's outcome in `report`."""
        for done, (name, path) in enumerate(paths.items()):
            progress("Files", done, len(paths))
            old = indexed.get(name)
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
            yield index.SourceVersion(name, digest, content, given)

    def _index(self, versions: Sequence[index.SourceVersion], progress: Progress) -> None:
        model = self._config.embeddings
        texts = list(dict.fromkeys(text for version in versions for text in version.texts()))
        vectors: dict[str, bytes] = {}
        with self._read_transaction() as (connection, collection):
            index.check_embedding_model(collection, model)
            if model and collection:
                vectors = index.stored_vectors(
                    connection, collection.id, [version.name for version in versions]
                )
        new = sorted((text for text in texts if model and text not in vectors), key=len)
        size = self._config.embeddings_batch
        for number, batch in enumerate(tables.batches(new, size)):
            embedded = self._models.embed(batch, "document")
            index.check_embedding_model(collection, model, embedded[0])
            vectors.update(zip(batch, embedded, strict=True))
            progress("Embeddings", number * size + len(batch), len(new))
        terms = {text: lexical.terms_to_store(text) for text in texts}
        self._write(index.Change(versions, model=model, terms=terms, vectors=vectors))

    def _indexed_sources(self) -> dict[str, Row[Any]]:
        with self._read_transaction() as (connection, collection):
            if collection is None:
                return {}
            query = select(tables.sources).where(tables.sources.c.collection == collection.id)
            return {row.name: row for row in connection.execute(query)}

    @contextmanager
    def _read_transaction(self) -> Iterator[tuple[Connection, Row[Any] | None]]:
        with self._database_ready(), transaction(self._engine, write=False) as connection:
            yield connection, index.find_collection(connection, self._config.collection)

    def _write(self, change: index.Change) -> None:
        with self._database_ready():
            index.write(self._engine, self._config.collection, change)

    @contextmanager
    def _database_ready(self) -> Iterator[None]:
        """Create the tables on first use, and turn database errors into `Unavailable`."""
        try:
            if not self._prepared:
                tables.prepare(self._engine, upgrade)
                self._prepared = True
            yield
        except (DBAPIError, TimeoutError) as error:
            reason = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(
                f"Cannot use the knowledge index in {self._engine.url!r}: {reason}. "
                "Check the database and SAGAPLAN_DATABASE_URL, then try again."
            ) from error


def _deleted_files(indexed: Iterable[str], found: files.FoundFiles, root: Path) -> list[str]:
    """Return the indexed files that were under the scanned folders and no longer exist."""
    return [
        name
        for name in indexed
        if name not in found.files
        and any(files.is_under(name, folder) for folder in found.folders)
        and not any(files.is_under(name, folder) for folder in found.unreadable)
        and not os.path.exists(root / name)
    ]
