"""The settings of each connector. Reading them imports no connector's library and connects to nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator, model_validator

from sagaplan.connectors.tables import Table
from sagaplan.plan.durations import Seconds
from sagaplan.plan.rates import Rate


def _shorthand(expand: Callable[[Any], Any]) -> BeforeValidator:
    """Accept a single value as shorthand for a table or a list."""
    return BeforeValidator(lambda value: expand(value) if isinstance(value, str | int) else value)


def _to_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | Path) else value


Names = Annotated[list[str], _shorthand(lambda name: [name])]
Text = Annotated[str, BeforeValidator(_to_text)]


class RetryConfig(Table, frozen=True):
    attempts: int = Field(3, ge=1, le=1000, strict=True)
    delay: Seconds = 0.5
    backoff: float = Field(2.0, ge=1, le=100)
    max_delay: Seconds = 60.0


class BreakerConfig(Table, frozen=True):
    failures: int = Field(5, ge=1, strict=True)
    reset: Seconds = 30.0


class ApprovalConfig(Table, frozen=True):
    required: StrictBool = True
    when: Names = Field(default_factory=list)
    """Conditions on `${args}`. Approval is needed when all of them are true."""
    expires: Seconds | None = None
    quorum: int = Field(1, ge=1, strict=True)
    roles: Names = Field(default_factory=list)
    by: Names | None = None
    """The names of those who may decide. Each may hold references to `${args}`."""
    not_requester: StrictBool = False


Retries = Annotated[RetryConfig, _shorthand(lambda attempts: {"attempts": attempts})]


class ToolConfig(Table, frozen=True):
    """A tool's options, as data. One that is left out keeps the connector's default."""

    timeout: Seconds | None = None
    retry: Retries | None = None
    approval: Annotated[ApprovalConfig, _shorthand(lambda required: {"required": required})] | None = None
    roles: Names | None = None
    requires: Annotated[list[Names], _shorthand(lambda name: [name])] | None = None
    fallback: str | None = None
    queue: str | None = None
    concurrency: int | None = Field(None, ge=1, strict=True)
    rate: Annotated[str, BeforeValidator(lambda given: Rate.parse(given).text)] | None = None
    breaker: Annotated[BreakerConfig, _shorthand(lambda failures: {"failures": failures})] | None = None
    inline: StrictBool | None = None
    idempotent: StrictBool | None = None


class CallConfig(Table, frozen=True):
    """A call of another tool of the same server. Its arguments may hold references."""

    tool: str
    args: dict[str, Any] = Field(default_factory=dict)


class CompensationConfig(CallConfig, frozen=True):
    when_unknown: StrictBool = False
    """The user's promise that it is also safe for a write that did not happen, half happened or comes later.
    """
    timeout: Seconds = 60.0
    retry: Retries | None = None


class RemoteToolConfig(ToolConfig, frozen=True):
    """The options of a tool that an MCP server or an OpenAPI document defines."""

    description: str | None = None
    prepare: CallConfig | None = None
    compensate: CompensationConfig | None = None


class McpToolConfig(RemoteToolConfig, frozen=True):
    parse_json: StrictBool | None = None
    errors_have_no_effect: StrictBool | None = None


class McpConfig(Table, frozen=True):
    command: str | None = None
    args: list[Text] = Field(default_factory=list)
    env: dict[str, Text] = Field(default_factory=dict)
    cwd: Path = Path()
    url: str | None = None
    headers: dict[str, Text] = Field(default_factory=dict)
    connect_timeout: Seconds = 30.0
    required: StrictBool = False
    only: Names | None = None
    read: Names = Field(default_factory=list)
    trust_annotations: StrictBool = False
    errors_have_no_effect: StrictBool = False
    tools: dict[str, McpToolConfig] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("Give either command (a program to start) or url (a server to call)")
        if self.command and self.headers:
            raise ValueError("headers can only be used with url. To pass secrets to a program, use env")
        if self.url and (self.args or self.env):
            raise ValueError(
                "args and env can only be used with command. To pass secrets to a server, use headers"
            )
        return self


class SqlConfig(Table, frozen=True):
    url: str
    description: str = ""
    max_rows: int = Field(1000, ge=1, le=1_000_000, strict=True)
    time_limit: Seconds = 30.0
    account_is_read_only: StrictBool = False
    allow_superuser: StrictBool = False
    tools: dict[str, ToolConfig] = Field(default_factory=dict)


Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]


class HttpConfig(Table, frozen=True):
    base_url: str
    description: str = ""
    headers: dict[str, Text] = Field(default_factory=dict)
    methods: list[Method] = Field(default=["GET", "POST", "PUT", "PATCH", "DELETE"], min_length=1)
    idempotency_header: str = Field("Idempotency-Key", pattern=r"^[\w-]+$")
    max_bytes: int = Field(5 * 2**20, ge=1, le=32 * 2**20, strict=True)
    openapi: Text | None = Field(None, min_length=1)
    only: Names | None = None
    read: Names = Field(default_factory=list)
    tools: dict[str, RemoteToolConfig] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _operations_need_a_document(self) -> Self:
        per_tool = any(one.description or one.prepare or one.compensate for one in self.tools.values())
        if not self.openapi and (self.only is not None or self.read or per_tool):
            raise ValueError(
                "only, read, and a tool's description, prepare and compensate are for the operations "
                'of an OpenAPI document. Add openapi = "FILE or URL", or remove them'
            )
        return self

    @field_validator("methods", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        methods = [value] if isinstance(value, str) else value
        return [str(method).upper() for method in methods] if isinstance(methods, list | tuple) else methods


class FilesConfig(Table, frozen=True):
    root: Path
    read_only: StrictBool = False
    hidden: StrictBool = False
    max_bytes: int = Field(5 * 2**20, ge=1, le=16 * 2**20, strict=True)
    tools: dict[str, ToolConfig] = Field(default_factory=dict)
