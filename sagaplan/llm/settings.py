"""The settings that say which model to call, and how."""

from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from sagaplan.errors import SetupError
from sagaplan.plan.durations import Seconds
from sagaplan.settings import EnvSettings

Mode = Literal["json_schema", "json_object", "text"]


class ModelSettings(EnvSettings):
    openai_base_url: str | None = Field(None, validation_alias="OPENAI_BASE_URL", repr=False)
    openai_api_key: SecretStr | None = Field(None, validation_alias="OPENAI_API_KEY")
    model: str | None = None
    fallback_model: str | None = None
    """The model that is tried, on the same server, when a call to `model` fails."""
    model_format: Mode = "json_schema"
    """The first response format to try. If the server rejects it, the next looser one is tried."""
    model_extra_body: dict[str, Any] = Field({}, repr=False)
    model_stream: bool = False
    model_temperature: float | None = Field(None, ge=0, le=2)
    model_max_tokens: int | None = Field(None, ge=1)
    model_timeout: Seconds = 300.0
    """The time limit for one whole attempt."""
    model_attempts: int = Field(4, ge=1, le=20)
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

    def require(self) -> tuple[str, str]:
        """Return the server's address and the model's name. There is no default for either."""
        if self.openai_base_url and self.model:
            return self.openai_base_url, self.model
        given = {"OPENAI_BASE_URL": self.openai_base_url, "SAGAPLAN_MODEL": self.model}
        missing = " and ".join(name for name, value in given.items() if not value)
        raise SetupError(
            f"No model is configured: {missing} must be set where the worker runs. "
            "OPENAI_BASE_URL is any OpenAI-compatible server (https://api.openai.com/v1 for OpenAI), "
            "OPENAI_API_KEY is its key if it needs one, and SAGAPLAN_MODEL is the model's name. "
            "To go without a model, write a plan file and run: sagaplan run --plan FILE",
            code="NO_MODEL",
        )
