"""The `[knowledge]` table of sagaplan.toml."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator, model_validator


class KnowledgeConfig(BaseModel, frozen=True, extra="forbid"):
    paths: tuple[Path, ...] = ()
    """Files and folders, relative to the project, that are brought up to date before the first search."""
    collection: str = Field(default="default", pattern=r"^[\w.-]{1,100}$")
    """Projects that share a database keep their documents separate by using different names."""
    embeddings: str | None = Field(default=None, min_length=1)
    """The name of a model at `embeddings_url`, or of a sentence-transformers model if there is no URL."""
    embeddings_url: str | None = Field(default=None, pattern=r"^(https?://|\$\{)")
    embeddings_key: str | None = Field(default=None, repr=False)
    embeddings_batch: int = Field(default=32, ge=1, le=2048)
    """The most texts in one request. It shrinks by itself if the endpoint refuses that many."""
    reranker: str | None = Field(default=None, min_length=1)
    """A sentence-transformers cross-encoder."""
    neighbours: int = Field(default=0, ge=0, le=5)
    """How many passages before and after a hit are returned with it."""

    @field_validator("paths", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _check_endpoint(self) -> Self:
        if self.embeddings_url and not self.embeddings:
            raise ValueError("embeddings_url needs embeddings, the name of the endpoint's model")
        if self.embeddings_key and not self.embeddings_url:
            raise ValueError("embeddings_key needs embeddings_url, the endpoint to send it to")
        return self
