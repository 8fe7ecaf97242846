"""A project: the tools and playbooks that `--tools` and sagaplan.toml name."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from sagaplan import connectors
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import BadInput, SetupError
from sagaplan.plan.text import read_text
from sagaplan.project.claims import claim_process
from sagaplan.project.config import FILE, Config, load_config
from sagaplan.project.dotenv import load_dotenv
from sagaplan.project.tool_import import import_toolbox
from sagaplan.settings import Settings
from sagaplan.tools.toolbox import Toolbox

__all__ = ["Config", "Project", "load_config", "load_dotenv", "load_project", "open_project"]

_FILE_NAME = re.compile(r".*\.(md|txt|rst)|[!-~]*(/[!-~]*|\.[a-z]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Project:
    tools: Toolbox
    playbooks: Path | None
    config: Config


def load_project(tools: str | None) -> Project:
    """Load the project in the working directory. `tools` is the `--tools` option, and overrides that key."""
    config = load_config()
    playbooks = _playbooks(config)
    target = tools or config.tools
    imported = [import_toolbox(target, config.root)] if target else []
    # Connectors resolve paths against the working directory, which the user's file may have changed.
    with chdir(config.root):
        parts = [*imported, *_connectors(config)]
    if not parts:
        raise SetupError(_no_tools(config), code="NO_TOOLS")
    name = config.name or (imported[0] if imported else Toolbox()).name
    merged = Toolbox(name, instructions=_instructions(config))
    for part in parts:
        merged.include(part)
    return Project(merged, playbooks, config)


def open_project(path: str | os.PathLike[str]) -> tuple[Project, Settings]:
    """Load a project, given its folder or its sagaplan.toml, with the settings that a command has there."""
    given = Path(path).expanduser().resolve()
    folder = given.parent if given.name == FILE else given
    if not (folder / FILE).is_file():
        raise BadInput(f"There is no {FILE} in {folder}. Give a project's folder, or its {FILE}.")
    with chdir(folder):
        claim_process(folder, load_config().tools or "")
        load_dotenv(folder)
        project, settings = load_project(None), Settings.load()
    return project, settings.model_copy(update={"home": folder / settings.home.expanduser()})


def _playbooks(config: Config) -> Path | None:
    folder = config.root / (config.playbooks or Path("playbooks")).expanduser()
    if folder.is_dir():
        return folder
    if config.playbooks:
        raise BadConfig(f"{FILE}: playbooks names {folder}, which is not a folder. Make it, or drop the key.")
    return None


def _instructions(config: Config) -> str:
    """Return the standing policy. A mistyped file name is refused, or it would become the whole policy."""
    given = config.instructions.strip()
    if os.path.isfile(path := config.root / os.path.expanduser(given)):
        return read_text(path, limit=2**18)
    if _FILE_NAME.fullmatch(given):
        raise BadConfig(f"{FILE}: instructions names {path}, which is not a file. Make it, or give the text.")
    return config.instructions


def _connectors(config: Config) -> Iterator[Toolbox]:
    if config.searches_knowledge:
        yield connectors.knowledge_tools(config.knowledge, root=config.root)
    if config.calculator:
        yield connectors.calculator_tools()
    if config.files:
        yield connectors.file_tools(**dict(config.files))
    for name, database in config.sql.items():
        yield connectors.sql_tools(name, **dict(database))
    for name, service in config.http.items():
        yield connectors.http_tools(name, **dict(service))
    if config.mcp:
        connect = connectors.mcp_tools
        with ThreadPoolExecutor(len(config.mcp)) as threads:
            yield from threads.map(lambda name: connect(name, **dict(config.mcp[name])), config.mcp)


def _no_tools(config: Config) -> str:
    if (config.root / FILE).exists():
        return f'{FILE} names no tools. Add tools = "tools.py" or a connector such as [mcp.NAME].'
    file = "tools.py" if (config.root / "tools.py").is_file() else "FILE.py"
    return (
        f"There are no tools: this folder has no {FILE}. "
        f"Pass --tools {file}, or start from an example with: sagaplan init"
    )
