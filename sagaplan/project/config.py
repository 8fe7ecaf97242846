"""Reads sagaplan.toml."""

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
    instructions: str = ""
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
    def _accept_empty_table(cls, value: Any) -> Any:
        return True if value == {} else value

    @field_validator("sql", "http", "mcp", mode="before")
    @classmethod
    def _name_unnamed_table(cls, value: Any, info: ValidationInfo) -> Any:
        """Read `[sql]` as `[sql.sql]`."""
        if isinstance(value, dict) and not all(isinstance(inner, dict) for inner in value.values()):
            return {info.field_name: value}
        return value


def load_config() -> Config:
    """Read ./sagaplan.toml, or return the defaults if there is none. This connects to nothing."""
    if not Path(FILE).exists():
        return Config()
    text = read_text(FILE, limit=2**20)
    try:
        value = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadConfig(f"{FILE} is not valid TOML: {error}. {_advice(text, str(error))}") from None
    return read_table(Config, value, FILE)


def _advice(text: str, error: str) -> str:
    """Suggest the likely cause of a TOML error. The line is not shown, because it may contain a secret."""
    if not (position := re.search(r"line (\d+), column (\d+)", error)):
        return "Look for a quote or a bracket that is not closed."
    line, column = text.split("\n")[int(position[1]) - 1], int(position[2]) - 1
    char = line[column : column + 1]
    if line.startswith("```"):
        return "Remove the ``` lines around it."
    if not char.isascii() and not char.isalnum():
        return f"Retype the {unicodedata.name(char, ascii(char)).lower()} there in plain ASCII."
    if "\\" in line:
        return "Put text that has a backslash in 'single quotes'."
    if error.startswith("Invalid value"):
        return 'Text goes in "quotes", and true and false are in lower case.'
    return "Correct that line."
