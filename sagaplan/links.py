"""Addresses on the page of `sagaplan serve`."""

from urllib.parse import urlencode

from sagaplan.settings import Settings

_DEFAULT_URL = "http://127.0.0.1:8000"
"""Where `sagaplan serve` listens unless it is told otherwise."""


def card_link(settings: Settings, run: str, request: str | None = None) -> str:
    """The card of a request or, with none, all that a run asks of people."""
    query = urlencode({"run": run} | ({"request": request} if request else {}))
    return f"{(settings.public_url or _DEFAULT_URL).rstrip('/')}/#/inbox?{query}"
