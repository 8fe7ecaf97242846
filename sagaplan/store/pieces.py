"""Cuts a large blob into pieces, so that blobs which differ only in places share the rest of their bytes.

The items of a `for_each` are the usual case: each has its own arguments, with one large result inside them.
"""

from collections.abc import Iterable, Iterator

from sagaplan.engine.values import handle_of

PREFIX = "piece-"
"""It keeps a piece from being taken for a value. It also sorts after every digest, so a prune removes a blob
before its pieces."""

_SMALLEST, _LARGEST = 8 << 10, 64 << 10
_LARGEST_UNCUT = 2 * _LARGEST
_WINDOW = 64

Listing = list[tuple[str, int]]
"""The name and the size of each piece of a blob, in order."""


def cut(data: bytes) -> Listing:
    """The pieces of a blob, or none if it is small enough to be stored whole."""
    if len(data) <= _LARGEST_UNCUT:
        return []
    listing, start = [], 0
    while start < len(data):
        size = _first_size(data, start)
        listing.append((PREFIX + handle_of(data[start : start + size]), size))
        start += size
    return listing


def _first_size(data: bytes, start: int) -> int:
    """Cut where a rolling hash is highest. That depends on the content, so shifted copies soon cut alike."""
    # Imported here, because it is slow to load and most commands store nothing large.
    import numpy as np

    if len(data) - start <= _LARGEST:
        return len(data) - start
    # The four bytes at each offset, as a number.
    words = np.ndarray(_LARGEST - _SMALLEST - 3, "<u4", data, start + _SMALLEST, (1,))
    mixed = words * np.uint32(0x9E3779B1)
    sums = np.cumsum(mixed ^ (mixed >> 15), dtype=np.uint32)
    return _SMALLEST + int((sums[_WINDOW:] - sums[:-_WINDOW]).argmax())


def contents(data: bytes, listing: Listing) -> Iterator[tuple[str, memoryview]]:
    view, start = memoryview(data), 0
    for name, size in listing:
        yield name, view[start : start + size]
        start += size


def batches(names: Iterable[str], size: int = 200) -> Iterator[list[str]]:
    """The names in order, few enough at a time for one statement."""
    ordered = sorted(names)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))
