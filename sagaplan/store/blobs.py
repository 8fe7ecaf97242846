"""Large values and files, kept under their digest.

The largest are stored as `pieces`, each in a row of its own. A run that uses a blob also uses its pieces.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, case, select

from sagaplan.engine.values import Value, handle_of
from sagaplan.errors import NotFound
from sagaplan.plan import limits
from sagaplan.plan.jsondata import decode, encode
from sagaplan.plan.sealed import masked
from sagaplan.store import pieces
from sagaplan.store.database import insert, insert_new
from sagaplan.store.tables import blob_uses, blobs

PendingBlobs = dict[str, bytes]
"""Bytes by digest, on their way to the store."""

_LISTING = select(case((blobs.c.in_pieces, blobs.c.data)))


def pack_value(data: Any, pending_blobs: PendingBlobs, inline: int = limits.INLINE_BYTES) -> Value:
    """Make a value of clean JSON data. If it is large, its bytes go into the parcel, which must be `put`."""
    encoded = encode(data)
    if len(encoded) <= inline:
        return Value(data=data)
    handle = handle_of(encoded)
    pending_blobs[handle] = encoded
    return Value(handle=handle, size=len(encoded))


def put(connection: Connection, run: str, pending_blobs: Mapping[str, bytes]) -> None:
    contents: dict[str, memoryview] = {}
    # In one order, so that two transactions with the same digests cannot deadlock.
    for digest in sorted(pending_blobs):
        data = pending_blobs[digest]
        # The lock keeps a prune from taking the blob before its use is recorded.
        held = connection.execute(_LISTING.where(blobs.c.digest == digest).with_for_update(read=True)).first()
        listing = decode(held[0] or "[]") if held else pieces.cut(data)
        if not held:
            row = {"digest": digest, "data": encode(listing) if listing else data, "in_pieces": bool(listing)}
            insert_new(connection, blobs, row)
        insert_new(connection, blob_uses, {"run": run, "digest": digest})
        contents.update(pieces.contents(data, listing))
    _put_pieces(connection, run, contents)


def _put_pieces(connection: Connection, run: str, contents: Mapping[str, memoryview]) -> None:
    """Also for a blob that was there already, whose pieces another run holds and a prune may be taking."""
    uses, new = select(blob_uses.c.digest).where(blob_uses.c.run == run), set(contents)
    for names in pieces.batches(contents):
        new.difference_update(connection.scalars(uses.where(blob_uses.c.digest.in_(names))))
    for names in pieces.batches(new):
        held = select(blobs.c.digest).where(blobs.c.digest.in_(names)).with_for_update(read=True)
        if missing := sorted(set(names).difference(connection.scalars(held))):
            rows = [{"digest": name, "data": bytes(contents[name])} for name in missing]
            connection.execute(insert(connection, blobs).on_conflict_do_nothing(), rows)
    for names in pieces.batches(new):
        rows = [{"run": run, "digest": name} for name in names]
        connection.execute(insert(connection, blob_uses).on_conflict_do_nothing(), rows)


def pieces_of(connection: Connection, digest: str) -> list[str]:
    listing = connection.scalar(_LISTING.where(blobs.c.digest == digest))
    return [name for name, _ in decode(listing or "[]")]


def keep(connection: Connection, run: str, data: Any, inline: int = limits.INLINE_BYTES) -> Value:
    pending_blobs: PendingBlobs = {}
    value = pack_value(data, pending_blobs, inline)
    put(connection, run, pending_blobs)
    return value


def fetch(connection: Connection, digest: str, run: str | None = None) -> bytes:
    """With `run`, only what that run made or inherited is found."""
    query = select(blobs.c.data, blobs.c.in_pieces).where(blobs.c.digest == digest)
    if run is not None:
        query = query.join(blob_uses).where(blob_uses.c.run == run)
    if not digest.isalnum() or (row := connection.execute(query).first()) is None:
        raise _gone(digest)
    if not row.in_pieces:
        return bytes(row.data)
    order = [name for name, _ in decode(row.data)]
    found: dict[str, bytes] = {}
    for names in pieces.batches(set(order)):
        rows = connection.execute(select(blobs.c.digest, blobs.c.data).where(blobs.c.digest.in_(names)))
        found |= {piece.digest: piece.data for piece in rows}
    if found.keys() != set(order):
        raise _gone(digest)
    return b"".join(found[name] for name in order)


def _gone(digest: str) -> NotFound:
    return NotFound(f"The store has no file or value {digest[:64]!r}. Its run may have been pruned.")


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
