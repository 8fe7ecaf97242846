"""How a secret looks in a run's values, and how it is shown.

A sealed secret is a text such as `[sealed:...]`, so the engine and the store carry it like any other value.
Only `sagaplan.secrets` can make or open one. Whatever shows a value to a person or a model calls `masked`.
"""

import re
from typing import Any

from sagaplan.errors import BadInput

MASK = "**********"
OPENING, CLOSING = "[sealed:", "]"

# The bracket is optional because a message may have cut a long value short.
_SEALED = re.compile(r"\[sealed:[A-Za-z0-9_-]{22,}\]?")


class SecretMisused(BadInput):
    code = "SECRET_MISUSED"


def misused(where: str) -> SecretMisused:
    """The error for a secret that the check could not see. Its sealed text would give a wrong answer."""
    return SecretMisused(
        f"A secret cannot be used in {where}. Pass it whole to a parameter that is declared secret."
    )


def starts_sealed(value: Any) -> bool:
    """Like `is_sealed`, but it takes no longer for a long text."""
    return isinstance(value, str) and value.startswith(OPENING) and _SEALED.match(value, 0, 40) is not None


def is_sealed(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(CLOSING) and _SEALED.fullmatch(value) is not None


def find_sealed(value: Any) -> tuple[str | int, ...] | None:
    """The place of the first text that is a sealed secret, or has one in it."""
    if isinstance(value, str):
        return () if OPENING in value and _SEALED.search(value) else None
    if isinstance(value, (dict, list)):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and OPENING in key and _SEALED.search(key):
                return ()
            if (place := find_sealed(inner)) is not None:
                return (key, *place)
    return None


def has_sealed(value: Any) -> bool:
    return find_sealed(value) is not None


def has_mask(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_mask, value.values() if isinstance(value, dict) else value))
    return bool(value == MASK)


def masked(value: Any) -> Any:
    """A copy of JSON data, or of its text, with asterisks for each sealed secret."""
    if isinstance(value, str):
        return _SEALED.sub(MASK, value) if OPENING in value else value
    if isinstance(value, dict):
        return {masked(key): masked(inner) for key, inner in value.items()}
    return list(map(masked, value)) if isinstance(value, list) else value
