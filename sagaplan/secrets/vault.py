"""Sealing and opening the secrets of one run and its retries.

The cipher is AES-SIV, under which one text always seals to the same value. Digests of sealed arguments can
therefore be compared, as approvals and the ledger do. A run keeps the key that it first used, so that this
holds across a rotation. The owner's name is authenticated with each secret, so it opens in no other run.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from pydantic import Secret, SecretBytes, SecretStr

from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.check.secret_types import replace_secrets
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.jsondata import clean, encode
from sagaplan.plan.sealed import CLOSING, MASK, OPENING, SecretMisused, find_sealed, is_sealed
from sagaplan.plan.source import Place, format_place
from sagaplan.secrets import scrubbing
from sagaplan.secrets.keys import current_key, key_with_id
from sagaplan.settings import Settings

SECRET_CLASSES = (SecretStr, SecretBytes, Secret)

_BLOCK = 32
"""A secret is padded to a multiple of this, to hide its exact length."""


class Owner(NamedTuple):
    name: str
    """It is the same for a run and its retries, and for no other run."""
    key_id: str | None
    """None until the first secret is sealed."""


class Vault:
    """`find_owner` may block on the store. Given a key's id, it makes that the run's, if it has none."""

    def __init__(self, settings: Settings, find_owner: Callable[[str | None], Owner]) -> None:
        self._settings, self._find_owner = settings, find_owner
        self._owner: Owner | None = None
        self._cipher: AESSIV | None = None

    @property
    def key_id(self) -> str | None:
        return self._owner.key_id if self._owner else None

    @property
    def can_seal(self) -> bool:
        """Whether `unlock` has found the run's key."""
        return self._cipher is not None

    def unlock(self, *, to_seal: bool) -> None:
        """Get the key or raise SecretKeyError, so that opening (and with `to_seal`, sealing) cannot block."""
        self._owner = self._owner or self._find_owner(None)
        if to_seal and not self._owner.key_id:
            self._owner = self._find_owner(current_key(self._settings).id)
        if self._owner.key_id and not self._cipher:
            self._cipher = AESSIV(key_with_id(self._settings, self._owner.key_id).material)

    def seal(self, value: Any) -> str:
        """Seal JSON data, or what a `SecretStr` or one of its kind holds."""
        scrubbing.note(value := clean(revealed(value)))
        text = encode(value)
        self.unlock(to_seal=True)
        assert self._cipher and self._owner
        sealed = self._cipher.encrypt(text + b" " * (-len(text) % _BLOCK), [self._owner.name.encode()])
        return OPENING + urlsafe_b64encode(sealed).decode().rstrip("=") + CLOSING

    def open(self, sealed: str) -> Any:
        self.unlock(to_seal=False)
        if self._cipher and self._owner:
            with suppress(InvalidTag, ValueError):
                data = urlsafe_b64decode(sealed[len(OPENING) : -len(CLOSING)] + "==")
                value = json.loads(self._cipher.decrypt(data, [self._owner.name.encode()]))
                scrubbing.note(value)
                return value
        raise SecretMisused(
            "A secret of another run cannot be decrypted in this one. Give it again as an input."
        )

    def seal_declared(self, value: Any, declared: Type, *, misfits: bool = False) -> Any:
        """Seal each part that is declared secret."""
        return replace_secrets(
            value, declared, lambda part, _: part if is_sealed(part) else self.seal(part), misfits=misfits
        )

    def seal_objects(self, value: Any, depth: int = limits.NESTING) -> Any:
        """Seal each `SecretStr` that a program has put in JSON-like data, which is not yet validated."""
        if isinstance(value, dict) and depth:
            return {key: self.seal_objects(inner, depth - 1) for key, inner in value.items()}
        if isinstance(value, list | tuple) and depth:
            return [self.seal_objects(inner, depth - 1) for inner in value]
        return self.seal(value) if isinstance(value, SECRET_CLASSES) else value

    def open_declared(self, value: Any, declared: Type, place: Place = ()) -> Any:
        """Open the secrets of a value that is on its way in. Raise if one is where none is declared."""

        def opened(part: Any, where: Place) -> Any:
            if is_sealed(part):
                return self.open(part)
            refuse_mask(part, where)
            if find_sealed(part) is not None:
                raise SecretMisused(f"{format_place(where)}: a secret can only be passed whole.")
            scrubbing.note(part)
            return part

        if (misplaced := find_sealed(replace_secrets(value, declared, lambda *_: None))) is not None:
            raise SecretMisused(
                f"{format_place((*place, *misplaced))}: this takes no secret, and was given one. "
                "A secret can only be passed whole to what is declared secret."
            )
        return replace_secrets(value, declared, opened, place)

    def open_recorded(
        self, value: Any, declared: Type = UNKNOWN, wrap: Callable[[Any], Any] | None = None
    ) -> Any:
        """Open what a tool took or gave earlier, for that same tool. A compensation may depend on it.

        `wrap` is applied to the secrets that the type does not declare. Text that only looks sealed is kept.
        """

        def opened(part: Any, wrap: Callable[[Any], Any] | None = None) -> Any:
            if isinstance(part, dict):
                return {key: opened(inner, wrap) for key, inner in part.items()}
            if isinstance(part, list):
                return [opened(inner, wrap) for inner in part]
            with suppress(SecretMisused):
                if is_sealed(part):
                    return wrap(self.open(part)) if wrap else self.open(part)
            return part

        def noted(part: Any, _: Place) -> Any:
            scrubbing.note(part := opened(part))
            return part

        value = replace_secrets(value, declared, noted)
        return value if find_sealed(value) is None else opened(value, wrap)


def revealed(value: Any) -> Any:
    """What a `SecretStr` or one of its kind holds, with bytes as text. Any other value stays as it is."""
    if not isinstance(value, SECRET_CLASSES):
        return value
    held = value.get_secret_value()
    try:
        return held.decode() if isinstance(held, bytes) else held
    except UnicodeDecodeError:
        raise BadInput("a SecretBytes holds bytes that are not text; encode them as base64") from None


def refuse_mask(value: Any, place: Place) -> Any:
    if value == MASK:
        raise SecretMisused(
            f"{format_place(place) or 'The value'}: the asterisks are how a secret is shown, and not the "
            "secret. Give the secret itself."
        )
    return value
