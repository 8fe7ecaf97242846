"""Large values and files, kept under their digest."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from sagaplan.engine.values import Value, handle_of
from sagaplan.errors import NotFound
from sagaplan.plan import limits
from sagaplan.plan.jsondata import decode, encode
from sagaplan.plan.sealed import masked
from sagaplan.store.database import insert_new
from sagaplan.store.tables import blob_uses, blobs

PendingBlobs = dict[str, bytes]
"""Bytes by digest, on their way to the store."""


def pack_value(data: Any, pending_blobs: PendingBlobs, inline: int = limits.INLINE_BYTES) -> Value:
    """Make a value of clean JSON data. If it is large, its bytes go into the parcel, which must be `put`."""
    encoded = encode(data)
    if len(encoded) <= inline:
        return Value(data=data)
    handle = handle_of(encoded)
    pending_blobs[handle] = encoded
    return Value(handle=handle, size=len(encoded))


def put(connection: Connection, run: str, pending_blobs: Mapping[str, bytes]) -> None:
    # In one order, so that two transactions with the same digests cannot deadlock.
    for digest in sorted(pending_blobs):
        # The lock keeps a prune from taking the blob before its use is recorded.
        held = select(blobs.c.digest).where(blobs.c.digest == digest).with_for_update(read=True)
        if connection.scalar(held) is None:
            row = {"digest": digest, "data": pending_blobs[digest]}
            insert_new(connection, blobs, row)
        insert_new(connection, blob_uses, {"run": run, "digest": digest})


def keep(connection: Connection, run: str, data: Any, inline: int = limits.INLINE_BYTES) -> Value:
    pending_blobs: PendingBlobs = {}
    value = pack_value(data, pending_blobs, inline)
    put(connection, run, pending_blobs)
    return value


def fetch(connection: Connection, digest: str, run: str | None = None) -> bytes:
    """With `run`, only what that run made or inherited is found."""
    query = select(blobs.c.data).where(blobs.c.digest == digest)
    if run is not None:
        query = query.join(blob_uses).where(blob_uses.c.run == run)
    if not digest.isalnum() or (data := connection.scalar(query)) is None:
        raise NotFound(f"The store has no file or value {digest[:64]!r}. Its run may have been pruned.")
    return bytes(data)


def opened(connection: Connection, value: Value | Mapping[str, Any] | None) -> Any:
    """The data of a value, given as such or as it is in a column."""
    if value is None:
        return None
    if not isinstance(value, Value):
        value = Value.model_validate(value)
    return decode(fetch(connection, value.handle)) if value.handle else value.data


def shown(connection: Connection, value: Value | Mapping[str, Any] | None) -> Any:
    """The data of a value for people to read, with its secrets masked."""
    return Reader(connection).shown(value)


class Reader:
    """Reads values for people. A large value is loaded once, and all who ask for it get the same object."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._loaded: dict[str, Any] = {}

    def shown(self, value: Value | Mapping[str, Any] | None) -> Any:
        if value is None:
            return None
        value = Value.model_validate(value)
        if value.handle is None:
            return masked(value.data)
        if value.handle not in self._loaded:
            self._loaded[value.handle] = decode(masked(fetch(self._connection, value.handle).decode()))
        return self._loaded[value.handle]


class Allowance:
    """How many more bytes of large values a view may carry. A value counts each time that it appears."""

    def __init__(self, reader: Reader, limit: float) -> None:
        self._reader, self._left = reader, limit

    def take(self, size: int) -> bool:
        if fits := size <= self._left:
            self._left -= size
        return fits

    def shown(self, **values: Value | Mapping[str, Any] | None) -> tuple[dict[str, Any], list[str]]:
        """The data of each value, and the names of those that did not fit, which give their size instead."""
        found, omitted = {}, []
        for name, value in values.items():
            size = Value.model_validate(value).size if value else 0
            if self.take(size):
                found[name] = self._reader.shown(value)
            else:
                found[name] = {"omitted_bytes": size}
                omitted.append(name)
        return found, omitted
