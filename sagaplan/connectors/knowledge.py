"""The tool `search_knowledge`."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from sagaplan.connectors.retry_after import retry_after
from sagaplan.errors import SagaplanError, ToolError
from sagaplan.knowledge.config import KnowledgeConfig
from sagaplan.knowledge.hits import MAX_HITS, Hit, Label
from sagaplan.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from sagaplan.knowledge.base import KnowledgeBase

__all__ = ["Hit", "KnowledgeConfig", "knowledge_tools"]

_log = logging.getLogger("sagaplan.knowledge")

_Limit = Annotated[int, Field(ge=1, le=MAX_HITS)]
_Relevance = Annotated[
    float, Field(ge=0, le=1, description="With 0.5, no hits means that nothing is relevant.")
]
_Where = Annotated[
    dict[str, Label | list[Label]] | None,
    Field(description="Keep only passages with these metadata or record fields, or under this `source`."),
]


class _LazyKnowledgeBase:
    """Opens the knowledge base, and brings the configured paths up to date, when it is first needed."""

    def __init__(self, config: KnowledgeConfig, root: Path) -> None:
        self._config, self._root = config, root.resolve()
        self._base: KnowledgeBase | None = None
        self._lock = threading.Lock()

    def open(self, *, patient: bool = False) -> "KnowledgeBase":
        from sagaplan.knowledge.base import KnowledgeBase

        with self._lock:
            if self._base is None:
                base = KnowledgeBase(self._config, root=self._root)
                if not patient:
                    base.fail_fast()
                try:
                    for warning in base.refresh().warnings:
                        _log.warning("%s", warning)
                except BaseException:
                    base.close()
                    raise
                base.fail_fast()
                self._base = base
            return self._base

    def close(self) -> None:
        with self._lock:
            if self._base is not None:
                self._base.close()
            self._base = None


def knowledge_tools(config: KnowledgeConfig | None = None, *, root: Path = Path()) -> Toolbox:
    """Declare `search_knowledge`. Nothing is opened or loaded until a worker starts or the tool is called."""
    tools = Toolbox("knowledge")
    base = _LazyKnowledgeBase(config or KnowledgeConfig(), root)

    @tools.read
    def search_knowledge(
        query: str, limit: _Limit = 5, where: _Where = None, min_relevance: _Relevance = 0
    ) -> list[Hit]:
        """Search the project's runbooks, documents and past cases. Gives passages, best first."""
        try:
            return base.open().search(query, limit, where=where, min_relevance=min_relevance)
        except SagaplanError as error:
            raise ToolError(
                error.message,
                error.code,
                retry=error.code == "KNOWLEDGE_UNAVAILABLE",
                details=error.details,
                retry_after=retry_after(getattr(error, "headers", {})) or None,
            ) from None

    @tools.lifespan
    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        try:
            await asyncio.to_thread(base.open, patient=True)
        except SagaplanError as error:
            # The worker's other tools still work, and the next search tries again.
            _log.warning("The knowledge base is not ready. %s", error.message)
        try:
            yield
        finally:
            await asyncio.to_thread(base.close)

    return tools
