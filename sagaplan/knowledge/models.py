"""The embedding model and the reranker. Neither is loaded until it is needed."""

import math
import os
import re
import threading
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sagaplan.errors import SetupError, missing_extra
from sagaplan.knowledge.config import KnowledgeConfig
from sagaplan.knowledge.vectors import pack
from sagaplan.plan.jsondata import shorten

if TYPE_CHECKING:
    from openai import OpenAI

_SECONDS_IN_A_RUN = 30
"""This is under the tool's own timeout, so that a silent endpoint is known for what it is."""


class Unavailable(SetupError):
    """A temporary failure of the database or the embeddings endpoint. A retry may succeed."""

    code = "KNOWLEDGE_UNAVAILABLE"
    headers: Mapping[str, str] = {}
    """Those of the endpoint's answer, which may say how long to wait."""


class _Refused(SetupError):
    """The endpoint refused the request as it is, perhaps for its size."""

    code = "KNOWLEDGE_MODEL"


class Models:
    def __init__(self, config: KnowledgeConfig, root: Path) -> None:
        self._config, self._root = config, root
        self._local: dict[str, Any] = {}
        self._client: OpenAI | None = None
        self._batch = config.embeddings_batch
        self.patient = True
        """Whether a busy endpoint is waited for here. A run does that itself, and durably."""
        # A local model's tokenizer cannot be used by two threads at once.
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._client:
            self._client.close()

    def embed(self, texts: Sequence[str], role: Literal["query", "document"]) -> list[bytes]:
        name = str(self._config.embeddings)
        if self._config.embeddings_url:
            return self._embed_at_endpoint(name, texts)
        with self._lock:
            model = self._load("SentenceTransformer", name)
            windows = [_windows(model, text) for text in texts]
            encode = getattr(model, f"encode_{role}")
            vectors = iter(encode(list(chain(*windows)), batch_size=16, show_progress_bar=False))
            return [pack(sum(islice(vectors, len(parts)))) for parts in windows]

    def rerank(self, query: str, texts: Sequence[str]) -> list[float]:
        with self._lock:
            model = self._load("CrossEncoder", str(self._config.reranker))
            pairs = [(query, text) for text in texts]
            return [float(score) for score in model.predict(pairs, batch_size=4, show_progress_bar=False)]

    def _load(self, kind: str, name: str) -> Any:
        if kind not in self._local:
            try:
                import sentence_transformers
            except ImportError:
                raise missing_extra(f"The local model {name!r}", "embeddings") from None
            folder = self._root / Path(name).expanduser()
            try:
                self._local[kind] = getattr(sentence_transformers, kind)(
                    str(folder) if folder.is_dir() else name
                )
            except Exception as error:
                raise SetupError(
                    f"Cannot load the model {name!r}: {shorten(str(error), 300)} Check [knowledge].",
                    code="KNOWLEDGE_MODEL",
                ) from None
        return self._local[kind]

    def _embed_at_endpoint(self, model: str, texts: Sequence[str]) -> list[bytes]:
        """Endpoints word their limits in many ways, so any refused batch is tried again at half the size."""
        vectors: list[bytes] = []
        size = self._batch
        while batch := texts[len(vectors) : len(vectors) + size]:
            try:
                vectors += self._request_embeddings(model, batch)
            except _Refused:
                if (size := len(batch) // 2) == 0:
                    raise
        self._batch = size
        return vectors

    def _request_embeddings(self, model: str, texts: Sequence[str]) -> list[bytes]:
        import openai

        subject = f"The embeddings endpoint for {model!r}"
        advice = "Check embeddings, embeddings_url and embeddings_key in [knowledge]."
        client = self._connect()
        if not self.patient:
            client = client.with_options(max_retries=0, timeout=_SECONDS_IN_A_RUN)
        try:
            reply = client.embeddings.create(model=model, input=list(texts), encoding_format="float")
            items = sorted(reply.data, key=lambda item: item.index or 0)
            vectors = [pack(item.embedding) for item in items]
            if len(vectors) != len(texts):
                raise ValueError(f"it returned {len(vectors)} vectors for {len(texts)} texts")
        except openai.APIConnectionError:
            message = f"{subject} does not answer. Start it, or check embeddings_url."
            raise Unavailable(message, details={"status": None}) from None
        except openai.APIStatusError as error:
            message = f"{subject} answered {error.status_code}: {shorten(error.response.text, 300)}"
            if error.status_code in (408, 429) or error.status_code >= 500:
                details = {"status": error.status_code, "reply": shorten(error.response.text, 4000)}
                busy = Unavailable(f"{message} Try again later.", details=details)
                busy.headers = error.response.headers
                raise busy from None
            if error.status_code in (400, 413, 422):
                raise _Refused(f"{message} {advice}") from None
            raise SetupError(f"{message} {advice}", code="KNOWLEDGE_MODEL") from None
        except (AttributeError, TypeError, ValueError) as error:
            reason = f"{subject} did not answer with embeddings ({shorten(str(error), 100)})."
            raise SetupError(f"{reason} {advice}", code="KNOWLEDGE_MODEL") from None
        return vectors

    def _connect(self) -> "OpenAI":
        from openai import OpenAI

        with self._lock:
            if self._client is None:
                # With no key the SDK would send OPENAI_API_KEY, which may be meant for another endpoint.
                key = _expand(self._config.embeddings_key or "none")
                self._client = OpenAI(
                    base_url=_expand(str(self._config.embeddings_url)), api_key=key, timeout=50
                )
            return self._client


def _windows(model: Any, text: str) -> list[str]:
    """Split text into parts that fit the model.

    A model silently drops whatever exceeds its length, so a long passage is embedded as the mean of its
    parts.
    """
    if not getattr(model, "max_seq_length", None) or not hasattr(model.tokenizer, "tokenize"):
        return [text]
    count = math.ceil(len(model.tokenizer.tokenize(text, verbose=False)) / model.max_seq_length) or 1
    return [text[len(text) * part // count : len(text) * (part + 1) // count] for part in range(count)]


def _expand(setting: str) -> str:
    """Replace each `${NAME}` with the value of that environment variable."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise SetupError(f"[knowledge] needs the variable {match[1]}. Set it.", code="KNOWLEDGE_MODEL")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, setting)
