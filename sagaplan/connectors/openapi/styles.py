"""Writes a parameter's value in the style that its definition names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from sagaplan.connectors.openapi.document import Json
from sagaplan.connectors.remote import Unusable
from sagaplan.plan.expr.values import as_text

_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""The styles of each place. The first is its default."""
PLACES = tuple(_STYLES)

_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
# Neither has a character that would end the value or change its meaning, such as & or ;.
_RESERVED = ":/?@!$'()*,[]"
_COOKIE_SAFE = "!#$&'()*+/:<=>?@[]^`{|}"


def text_of(value: Any) -> str:
    """A whole number has no decimal point, and a list or an object is JSON."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Style:
    name: str
    explode: bool
    safe: str | None
    """The characters that need no percent-encoding, or None if no character does."""

    @classmethod
    def of(cls, definition: Json, place: str) -> "Style":
        name = definition.get("style") or _STYLES[place][0]
        if name not in _STYLES[place]:
            raise Unusable(
                "it has a parameter whose style is not allowed in its location (`in`)",
                f"{name!r:.60} in the {place}",
            )
        reserved = _RESERVED if place == "query" and definition.get("allowReserved") is True else ""
        safe = {"header": None, "cookie": _COOKIE_SAFE}.get(place, reserved)
        return cls(name, definition.get("explode", name == "form") is True, safe)

    def _encode(self, value: Any) -> str:
        return text_of(value) if self.safe is None else quote(text_of(value), safe=self.safe)

    def _items(self, value: Any) -> list[str]:
        """The encoded items of a list, or the keys and values of an object in turn."""
        if isinstance(value, dict):
            value = [one for pair in value.items() if pair[1] is not None for one in pair]
        return [self._encode(one) for one in (value if isinstance(value, list) else [value])]

    def pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        """Return the encoded names and values for a query, a form or a cookie."""
        key = quote(name, safe="$")
        if self.name == "deepObject":
            return list(_deep_pairs(key, value, self._encode))
        if self.explode and isinstance(value, dict):
            return [
                (quote(field, safe="$"), self._encode(one)) for field, one in value.items() if one is not None
            ]
        if self.explode:
            return [(key, item) for item in self._items(value)]
        return [(key, _DELIMITERS.get(self.name, ",").join(self._items(value)))]

    def text(self, name: str, value: Any) -> str:
        """Return the encoded text for a path or a header."""
        if self.name == "matrix":
            return "".join(f";{key}={item}" if item else f";{key}" for key, item in self.pairs(name, value))
        items = self._items(value)
        if self.explode and isinstance(value, dict):
            items = [f"{key}={item}" for key, item in zip(items[::2], items[1::2], strict=True)]
        if self.name == "label":
            return "." + ("." if self.explode else ",").join(items)
        return ",".join(items)


def _deep_pairs(key: str, value: Any, encode: Callable[[Any], str]) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for field, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _deep_pairs(f"{key}%5B{quote(str(field), safe='')}%5D", inner, encode)
    elif value is not None:
        yield key, encode(value)
