"""The types of a search's filter and of its results."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

MAX_HITS = 100
RELEVANT = 0.5
"""A hit of less relevance is probably not about the query."""

Label = str | int | float | bool
Where = Mapping[str, Label | Sequence[Label]]
"""Every key must match. A list matches if any of its values does."""


class Hit(BaseModel, frozen=True):
    """A passage of the knowledge base."""

    id: str = Field(description="Cite the passage by this.")
    source: str = Field(description="The file that it comes from.")
    text: str
    score: float = Field(description="Higher is better. It compares the hits of one search only.")
    heading: str | None = Field(default=None, description="Its headings, or its field in a record.")
    page: int | None = None
    record: dict[str, Any] = Field(default={}, description="All the fields of its JSON Lines record.")
    metadata: dict[str, Any] = {}
    before: str = Field(default="", description="The passages that precede it, if configured.")
    after: str = Field(default="", description="The passages that follow it, if configured.")
    relevance: float = Field(default=1.0, description="From 0 to 1. Under 0.5 it is probably unrelated.")
