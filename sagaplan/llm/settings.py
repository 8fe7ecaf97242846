"""The settings that say which model to call, and how."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from sagaplan.errors import SetupError
from sagaplan.llm.addresses import with_deployment
from sagaplan.plan.durations import Seconds, SecondsOrZero
from sagaplan.settings import EnvSettings

Mode = Literal["json_schema", "json_object", "text"]

_OPENAI_ADDRESS = "https://api.openai.com/v1"
_PLACEHOLDER_KEYS = ("none", "empty")
"""These stand in for a key at a local server, so they are no reason to send anything to OpenAI."""


class ModelSettings(EnvSettings):
    openai_base_url: str | None = Field(None, validation_alias="OPENAI_BASE_URL", repr=False)
    openai_api_key: SecretStr | None = Field(None, validation_alias="OPENAI_API_KEY")
    model: str | None = None
    fallback_model: str | None = None
    """The model that is tried, on the same server, when a call to `model` fails."""
    model_api: Literal["auto", "chat", "responses"] = "auto"
    """`auto` is Chat Completions, until the server says that the model needs the Responses API."""
    model_reasoning_effort: str | None = Field(None, pattern=r"^[a-z]{1,20}$")
    """Providers keep adding levels, so the server judges the word."""
    model_format: Mode = "json_schema"
    """The first response format to try. If the server rejects it, the next looser one is tried."""
    model_extra_body: dict[str, Any] = Field({}, repr=False)
    model_stream: bool = False
    model_temperature: float | None = Field(None, ge=0, le=2)
    model_max_tokens: int | None = Field(None, ge=1)
    model_timeout: Seconds = 300.0
    """The time limit for one whole attempt."""
    model_attempts: int = Field(4, ge=1, le=20)
    model_wait: SecondsOrZero = 900.0
    """How long a run waits for a fault of the server to pass."""
    context_tokens: int = Field(24_000, ge=200)
    """The token budget for results in one prompt."""
    tools_shown: int = Field(30, ge=1)
    """If the toolbox is larger, the model is at first shown only this many tools."""

    @field_validator("openai_base_url")
    @classmethod
    def _validate_base_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url := url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("give an address such as http://localhost:11434/v1")
        return url

    @field_validator("openai_api_key")
    @classmethod
    def _validate_api_key(cls, key: SecretStr | None) -> SecretStr | None:
        # The HTTP library would quote a bad header, key and all, in its error.
        text = key.get_secret_value().strip() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("a key is one line of ASCII")
        return SecretStr(text) if text else None

    @property
    def configured(self) -> bool:
        """Whether a model has been named. `require` reports any other setting that is missing."""
        return self.model is not None

    @property
    def address(self) -> str | None:
        """The server's address. With only a key it is OpenAI's, as in OpenAI's SDK."""
        key = self.openai_api_key
        has_key = key is not None and key.get_secret_value().lower() not in _PLACEHOLDER_KEYS
        return self.openai_base_url or (_OPENAI_ADDRESS if has_key else None)

    def for_only(self, model: str) -> Self:
        """Return settings under which only this model, the first or the fallback, is asked."""
        address = self.require()[0]
        own = address if model == self.model else with_deployment(address, model)
        return self.model_copy(update={"openai_base_url": own, "model": model, "fallback_model": None})

    def require(self) -> tuple[str, str]:
        """Return the server's address and the model's name, or say what is missing."""
        if self.address and self.model:
            return self.address, self.model
        given = {"OPENAI_BASE_URL": self.address, "SAGAPLAN_MODEL": self.model}
        missing = " and ".join(name for name, value in given.items() if not value)
        raise SetupError(
            f"No model is configured: {missing} must be set where the worker runs. "
            "OPENAI_BASE_URL is any OpenAI-compatible server (for OpenAI itself, the key is enough), "
            "OPENAI_API_KEY is its key if it needs one, and SAGAPLAN_MODEL is the model's name. "
            "To go without a model, write a plan file and run: sagaplan run --plan FILE",
            code="NO_MODEL",
        )
