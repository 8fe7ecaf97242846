"""Values and failures as they travel."""

from hashlib import sha256
from typing import Any

from pydantic import BaseModel, model_serializer

from sagaplan.errors import SagaplanError
from sagaplan.plan.jsondata import clean, clean_text, encode, shorten
from sagaplan.plan.sealed import masked

MESSAGE_CHARACTERS = 2_000
DETAILS_BYTES = 12_000


class Value(BaseModel, frozen=True):
    """JSON data, or the handle under which the store keeps it."""

    data: Any = None
    handle: str | None = None
    size: int = 0

    @model_serializer
    def _brief(self) -> dict[str, Any]:
        return {"handle": self.handle, "size": self.size} if self.handle else {"data": self.data}


def handle_of(encoded: bytes) -> str:
    """The name under which the store keeps these bytes."""
    return sha256(encoded).hexdigest()


class Named(BaseModel, frozen=True):
    """The people and the roles that a call's data names to decide it. None stands for no such condition."""

    by: list[str] | None = None
    roles: list[str] | None = None
    fault: str | None = None
    """Why the names could not be worked out."""


class Failure(BaseModel, frozen=True):
    code: str
    message: str
    step: str | None = None
    attempts: int = 0
    duration: float = 0.0
    details: dict[str, Any] = {}

    @classmethod
    def of(cls, code: str, message: str, details: dict[str, Any] | None = None) -> "Failure":
        """Build one that is small enough for any history, whatever it is given."""
        return cls(
            code=clean_text(code)[:100],
            message=clean_text(shorten(masked(message), MESSAGE_CHARACTERS)),
            details=_bounded(details or {}),
        )

    @classmethod
    def from_error(cls, error: SagaplanError) -> "Failure":
        return cls.of(error.code, error.message, error.details)


def _bounded(details: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    room = DETAILS_BYTES
    for name, detail in list(details.items())[:20] if isinstance(details, dict) else [("details", details)]:
        try:
            size = len(encode(detail := masked(clean(detail, 20)), room))
        except SagaplanError:
            detail = clean_text(shorten(str(detail), max(room // 6, 0)))
            size = len(encode(detail))
        kept[clean_text(str(name))[:100]] = detail
        room -= size
    return kept
