"""Expands `${NAME}` in a connector's settings from the environment, and redacts the values in messages."""

import logging
import os
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus, unquote

from sagaplan.connectors.tables import BadConfig

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}|\$\{")
_PASSWORD = re.compile(r"://[^/:@]*:([^@]+)@")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MIN_SECRET_LENGTH = 4
"""Redacting a shorter value, such as `1`, would garble every message and protect nothing."""

# This is global because the environment is, and so are the loggers that might repeat its values.
_redactions: dict[str, str] = {}


def expand(text: str, location: str) -> str:
    """Replace each `${NAME}` with its value, and register the values and URL passwords for redaction."""

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if match.group() == "$${":
            return "${"
        if name is None:
            raise BadConfig(f"{location}: write a variable as ${{NAME}}, or $${{ for a literal ${{.")
        if value := os.environ.get(name):
            _register_secret(value.strip(), f"${{{name}}}")
            return value
        if default is None:
            raise BadConfig(
                f"{location} needs the variable {name}, which is not set. Export it, or put it in .env.",
                code="MISSING_VARIABLE",
            )
        return default

    expanded = _VARIABLE.sub(value_of, text)
    for password in _PASSWORD.findall(expanded):
        _register_secret(unquote(password), "***")
    return expanded


def expand_headers(headers: Mapping[str, str], location: str) -> dict[str, str]:
    expanded = {name: expand(value, f"{location}.{name}").strip() for name, value in headers.items()}
    for name, value in expanded.items():
        if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise BadConfig(f"{location}.{name} cannot be sent as a header. Use one line of ASCII.")
    return expanded


def _register_secret(value: str, replacement: str) -> None:
    if len(value) >= _MIN_SECRET_LENGTH:
        for encoded in (value, quote(value), quote(value, safe=""), quote_plus(value), repr(value)[1:-1]):
            _redactions.setdefault(encoded, replacement)


def redact(text: str) -> str:
    """Replace each secret value in the text with its variable's name, or with *** for a URL's password."""
    values = sorted((value for value in list(_redactions) if value in text), key=len, reverse=True)
    if not values:
        return text
    return re.sub("|".join(map(re.escape, values)), lambda match: _redactions[match.group()], text)


def redact_in_logs(*loggers: str) -> None:
    for name in loggers:
        logging.getLogger(name).addFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    # The traceback is dropped because it is formatted after filtering, and may quote a URL or a header.
    if record.exc_info:
        message += f": {record.exc_info[1]}"
    record.msg, record.args, record.exc_info = redact(message), None, None
    return True
