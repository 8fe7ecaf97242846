"""Settings that come from the environment."""

import re
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from pydantic_settings import SettingsError as _Unreadable

from sagaplan.errors import SetupError

_KEY_CHARACTERS = 32


class EnvSettings(BaseSettings):
    """A group of `SAGAPLAN_*` variables. An empty variable counts as unset."""

    model_config = SettingsConfigDict(
        env_prefix="SAGAPLAN_", env_ignore_empty=True, extra="ignore", frozen=True, populate_by_name=True
    )

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            faults = "; ".join(f"{_variable(fault['loc'])}: {fault['msg']}" for fault in error.errors())
            raise SetupError(f"A setting is wrong. {faults}. Correct it or unset it.") from None
        except _Unreadable as error:
            raise SetupError(f"A setting is not valid JSON: {error}. Correct it or unset it.") from None


def _variable(place: tuple[int | str, ...]) -> str:
    name = str(place[0]) if place else "settings"
    return name if name.isupper() else f"SAGAPLAN_{name.upper()}"


def _split_keys(keys: SecretStr | None) -> list[str]:
    return keys.get_secret_value().replace(",", " ").split() if keys else []


def known_zone(name: str) -> str:
    try:
        # UTC needs no database of time zones, which some machines lack.
        return name if name == "UTC" else ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"this machine knows no time zone {name!r:.80}; give a name such as Europe/Oslo"
        ) from None


class Settings(EnvSettings):
    home: Path = Path(".sagaplan")
    database_url: str | None = None
    temporal_address: str | None = Field(default=None, validation_alias="TEMPORAL_ADDRESS")
    temporal_bin: Path | None = None
    temporal_ui_url: str | None = None
    secret_key: SecretStr | None = None
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s()<>#?]+$")
    callback_url: str | None = None
    timezone: str = "UTC"
    heartbeat_seconds: float = Field(default=1.0, ge=1, le=300)

    @field_validator("callback_url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/#?][^\s#?]*", url):
            raise ValueError("give an address with no query, such as https://sagaplan.example.com")
        return url

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        return known_zone(name)

    @field_validator("secret_key")
    @classmethod
    def _long_enough(cls, keys: SecretStr | None) -> SecretStr | None:
        if any(len(key) < _KEY_CHARACTERS for key in _split_keys(keys)):
            raise ValueError(
                f"each key needs {_KEY_CHARACTERS} characters or more, as from openssl rand -hex 32"
            )
        return keys

    def secret_keys(self) -> list[str]:
        return _split_keys(self.secret_key)

    def make_home(self) -> Path:
        """Return the folder of the embedded server and store, made private to its owner on first use."""
        home = self.home.expanduser().resolve()
        try:
            if not home.is_dir():
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
                (home / ".gitignore").write_text("*\n")
        except OSError as error:
            raise SetupError(
                f"Cannot make the folder {home}: {error.strerror}. Set SAGAPLAN_HOME to a writable place."
            ) from None
        return home

    def store_url(self) -> str:
        return self.database_url or f"sqlite:///{self.make_home() / 'sagaplan.db'}"
