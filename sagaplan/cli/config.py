"""Reading sagaplan.toml."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr, StrictBool, ValidationInfo, field_validator

from sagaplan.connectors.config import FilesConfig, HttpConfig, McpConfig, SqlConfig
from sagaplan.connectors.knowledge import KnowledgeConfig
from sagaplan.connectors.tables import BadConfig, Table, read_table
from sagaplan.plan.text import read_text

FILE = "sagaplan.toml"


class Config(Table, frozen=True):
    name: str | None = Field(None, min_length=1)
    tools: str | None = Field(None, min_length=1)
    playbooks: Path | None = None
    calculator: StrictBool = False
    knowledge: KnowledgeConfig = Field(default_factory=KnowledgeConfig)
    mcp: dict[str, McpConfig] = Field(default_factory=dict)
    sql: dict[str, SqlConfig] = Field(default_factory=dict)
    http: dict[str, HttpConfig] = Field(default_factory=dict)
    files: FilesConfig | None = None

    _root: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def root(self) -> Path:
        """The folder that the file's paths are relative to."""
        return self._root

    @property
    def searches_knowledge(self) -> bool:
        return "knowledge" in self.model_fields_set

    @field_validator("calculator", mode="before")
    @classmethod
    def _as_a_table(cls, given: Any) -> Any:
        return True if given == {} else given

    @field_validator("sql", "http", "mcp", mode="before")
    @classmethod
    def _unnamed(cls, given: Any, info: ValidationInfo) -> Any:
        """Read `[sql]` as `[sql.sql]`."""
        if isinstance(given, dict) and not all(isinstance(value, dict) for value in given.values()):
            return {info.field_name: given}
        return given


def load_config() -> Config:
    """Read ./sagaplan.toml, or give the defaults when there is none. It connects to nothing."""
    if not Path(FILE).exists():
        return Config()
    text = read_text(FILE, limit=2**20)
    try:
        given = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadConfig(f"{FILE} is not valid TOML: {error}. {_advice(text, str(error))}") from None
    return read_table(Config, given, FILE)


def _advice(text: str, error: str) -> str:
    """Name the usual causes. The line itself is not shown, as it may hold a secret."""
    if not (place := re.search(r"line (\d+), column (\d+)", error)):
        return "Look for a quote or a bracket that is not closed."
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
    sign = line[column : column + 1]
    if line.startswith("```"):
        return "Remove the ``` lines around it."
    if not sign.isascii() and not sign.isalnum():
        return f"Retype the {unicodedata.name(sign, ascii(sign)).lower()} there in plain ASCII."
    if "\\" in line:
        return "Put text that has a backslash in 'single quotes'."
    if error.startswith("Invalid value"):
        return 'Text goes in "quotes", and true and false are in lower case.'
    return "Correct that line."
