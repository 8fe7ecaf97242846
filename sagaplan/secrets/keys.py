"""The keys that seal secrets: those of SAGAPLAN_SECRET_KEY, and the embedded default's key file."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex
from tempfile import NamedTemporaryFile

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sagaplan.errors import SetupError
from sagaplan.settings import Settings

KEY_FILE = "secret.key"


class SecretKeyError(SetupError):
    code = "SECRET_KEY"


@dataclass(frozen=True)
class Key:
    id: str
    """Stored with a run, to say which key it needs. It tells nothing of the key."""
    material: bytes = field(repr=False)

    @classmethod
    def of(cls, text: str) -> "Key":
        derived = HKDF(SHA256(), 70, None, b"sagaplan secrets 1").derive(
            text.encode(errors="surrogateescape")
        )
        return cls(derived[:6].hex(), derived[6:])


def known_keys(settings: Settings) -> list[Key]:
    """The key for new runs comes first. The file is read each time, so putting it back needs no restart."""
    texts = settings.secret_keys()
    if path := _key_file(settings):
        try:
            texts += path.read_text(errors="replace").split()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise SecretKeyError(
                f"Cannot read the key file {path}: {error.strerror}. Fix its permissions."
            ) from None
    return [Key.of(text) for text in texts]


def key_with_id(settings: Settings, wanted: str) -> Key:
    for key in known_keys(settings):
        if key.id == wanted:
            return key
    path = _key_file(settings)
    raise SecretKeyError(
        f"This run's secrets are encrypted with a key (id {wanted}) that this process does not have. Add "
        f"that key to SAGAPLAN_SECRET_KEY{f', or put back the file {path}' if path else ''}."
    )


def current_key(settings: Settings) -> Key:
    """The key for a run's first secret. With the embedded default, one is made if there is none."""
    if not known_keys(settings) and (path := _key_file(settings)):
        _make_key_file(path)
    if keys := known_keys(settings):
        return keys[0]
    raise SecretKeyError(
        "This run has a secret, and there is no key to encrypt it with. Make one with `openssl rand -hex "
        "32`, and give it to every client, API server and worker as SAGAPLAN_SECRET_KEY."
    )


def _key_file(settings: Settings) -> Path | None:
    """Only where the store is in the same folder, because every process that shares it needs the key."""
    return None if settings.database_url else settings.make_home() / KEY_FILE


def _make_key_file(path: Path) -> None:
    try:
        # Linked into place when it is whole, so that two processes that race end up with one key.
        with NamedTemporaryFile("w", dir=path.parent) as private:
            private.write(token_hex(32) + "\n")
            private.flush()
            os.fsync(private.fileno())
            with suppress(FileExistsError):
                os.link(private.name, path)
    except OSError as error:
        raise SecretKeyError(
            f"Cannot make the key file {path}: {error.strerror}. Fix that, or set SAGAPLAN_SECRET_KEY."
        ) from None
