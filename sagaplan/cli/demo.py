"""The demo's projects. Each demo has its own copy of the example and its own queue, to keep them apart."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from rich.text import Text

from sagaplan import examples
from sagaplan.cli.lines import command_hint, line
from sagaplan.project.loading import Project, load_project
from sagaplan.settings import Settings
from sagaplan.store.views import RunView
from sagaplan.tools.toolbox import Toolbox

PLAYBOOK = Path("playbooks/slow-service.yaml")
_EXAMPLE = Path(examples.__file__).with_name("incident")


def create(*, slow_database: bool) -> Project:
    name = f"demo-{secrets.token_hex(3)}"
    folder = _folder(name)
    (folder / PLAYBOOK).parent.mkdir(parents=True)
    for file in ("tools.py", "log_lines.py", PLAYBOOK):
        shutil.copyfile(_EXAMPLE / file, folder / file)
    if slow_database:
        (folder / "slow-database").touch()
    return _load(name)


def find(queue: str) -> Project | None:
    """Return the project of an earlier demo, so that its run can be resumed from any folder."""
    return _load(queue) if re.fullmatch("demo-[0-9a-f]{6}", queue) and _folder(queue).is_dir() else None


def next_steps(project: Project, view: RunView) -> Iterator[Text]:
    root = project.config.root
    yield line()
    yield line(
        f"Its tools, plan and service are in {os.path.relpath(root) if Path.cwd() in root.parents else root}"
    )
    yield command_hint("Read its record", "events", view.id)
    if view.status == "completed":
        yield command_hint("See a fix undone", "demo", "--fail-verify")
    yield command_hint("Stop Temporal", "down")


def _folder(name: str) -> Path:
    return Settings.load().make_home() / "demos" / name


def _load(name: str) -> Project:
    with chdir(_folder(name)):
        project = load_project("tools.py")
    tools = Toolbox(name)
    tools.include(project.tools)
    # The playbook is left out so that the model, if there is one, writes its own plan.
    return Project(tools, None, project.config)
