"""`${NAME}` in a connector's settings: filled in from the environment, and kept out of what people read."""

import logging
import os
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus, unquote

from sagaplan.connectors.tables import BadConfig

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}|\$\{")
_PASSWORD = re.compile(r"://[^/:@]*:([^@]+)@")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SHORTEST = 4
"""Hiding a shorter value, such as `1`, would garble every message and protect nothing."""

# The environment belongs to the process, and so do the loggers that might repeat it.
_hidden: dict[str, str] = {}


def expand(text: str, place: str) -> str:
    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if match.group() == "$${":
            return "${"
        if name is None:
            raise BadConfig(f"{place}: write a variable as ${{NAME}}, or $${{ for a literal ${{.")
        if value := os.environ.get(name):
            _remember(value.strip(), f"${{{name}}}")
            return value
        if default is None:
            raise BadConfig(
                f"{place} needs the variable {name}, which is not set. Export it, or put it in .env.",
                code="MISSING_VARIABLE",
            )
        return default

    expanded = _VARIABLE.sub(value_of, text)
    for password in _PASSWORD.findall(expanded):
        _remember(unquote(password), "***")
    return expanded


def expand_headers(headers: Mapping[str, str], place: str) -> dict[str, str]:
    expanded = {name: expand(value, f"{place}.{name}").strip() for name, value in headers.items()}
    for name, value in expanded.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise BadConfig(f"{place}.{name} cannot be sent as a header. Use one line of ASCII.")
    return expanded


def _remember(value: str, shown: str) -> None:
    if len(value) >= _SHORTEST:
        for spelling in (value, quote(value), quote(value, safe=""), quote_plus(value), repr(value)[1:-1]):
            _hidden.setdefault(spelling, shown)


def hide(text: str) -> str:
    """Put each variable's name back where its value appears."""
    values = sorted((value for value in list(_hidden) if value in text), key=len, reverse=True)
    if not values:
        return text
    return re.sub("|".join(map(re.escape, values)), lambda match: _hidden[match.group()], text)


def hide_in_logs(*loggers: str) -> None:
    for name in loggers:
        logging.getLogger(name).addFilter(_scrub)


def _scrub(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    # A traceback is formatted after filtering, and may quote a URL or a header.
    if record.exc_info:
        message += f": {record.exc_info[1]}"
    record.msg, record.args, record.exc_info = hide(message), None, None
    return True
