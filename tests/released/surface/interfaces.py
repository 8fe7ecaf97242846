"""The facts of the command line, the HTTP API, the files that users write, the settings and the signals."""

import json
import os
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic_settings import BaseSettings

import sagaplan
from sagaplan.cli.app import build
from sagaplan.engine.decisions import Decision, Resolution
from sagaplan.project.config import Config
from tests.released.commands import command, served
from tests.released.surface.facts import REQUIRES, Facts
from tests.released.surface.schemas import Schemas

ROOT = Path(__file__).parents[3]


def command_line(folder: Path) -> Facts:
    yield from _command("sagaplan", typer.main.get_command(build()))
    for script in ("worker.py", "starter.py"):
        done = subprocess.run([sys.executable, ROOT / script, "--help"], cwd=folder, capture_output=True)
        plain = re.sub(r"\x1b\[[\d;]*m", "", done.stdout.decode())
        yield from ((f"python {script}", "is", name) for name in re.findall(r"Usage: (sagaplan \w+)", plain))


def _command(path: str, declared: Any) -> Facts:
    yield path, "is", "a command"
    arguments = [one for one in declared.params if one.param_type_name == "argument"]
    for one in declared.params:
        # An argument is known to its user by its place, and its name in the code is free to change.
        names = [f"argument {arguments.index(one) + 1}"] if one in arguments else one.opts
        name, flag = max(names, key=len), getattr(one, "is_flag", False)
        for each in (*names, *one.secondary_opts):
            yield path, "takes the flag" if flag else "takes a value for", each
        if one.multiple or one.nargs == -1:
            yield path, "takes several of", name
        if one.required:
            yield path, REQUIRES, name
        else:
            yield path, "has the default", f"{name}={json.dumps(one.default, default=str)}"
        yield from ((path, f"{name} may be", value) for value in _choices(one.type_descriptor.annotation))
    for name, child in getattr(declared, "commands", {}).items():
        yield from _command(f"{path} {name}", child)


def _choices(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [value for part in get_args(hint) for value in _choices(part)]


def http_api(folder: Path) -> Facts:
    with served(folder) as http:
        document = http.get("/openapi.json").raise_for_status().json()
    sent, received = Schemas(document), Schemas(document, sent=False)
    for group, components in document["components"].items():
        yield from (("Components", f"has the {group}", name) for name in components)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            subject = f"{method.upper()} {path}"
            yield subject, "has the id", operation["operationId"]
            yield from ((subject, "has the tag", tag) for tag in operation.get("tags", []))
            yield from ((subject, REQUIRES, name) for way in operation.get("security", []) for name in way)
            for parameter in operation.get("parameters", []):
                name = f"{parameter['in']} {parameter['name']}"
                if parameter.get("required"):
                    yield subject, REQUIRES, name
                yield from sent.facts(subject, name, parameter["schema"])
            body = operation.get("requestBody", {})
            if body.get("required"):
                yield subject, REQUIRES, "a body"
            for media, content in body.get("content", {}).items():
                yield from sent.facts(subject, f"body {media}", content.get("schema"))
            for status, response in operation["responses"].items():
                yield subject, "answers", status
                for media, content in response.get("content", {}).items():
                    yield from received.facts(subject, f"{status} {media}", content.get("schema"))


def files(folder: Path) -> Facts:
    """The tables of sagaplan.toml also give the keywords of `sql_tools` and the other connectors."""
    schemas = {"A plan file": command(folder, "schema"), "sagaplan.toml": Config.model_json_schema()}
    for subject, schema in schemas.items():
        yield from Schemas(schema).fields(subject, schema)


def signals(folder: Path) -> Facts:
    for name, model in (("decide", Decision), ("resolve", Resolution)):
        schema = model.model_json_schema()
        yield from Schemas(schema).fields(f"The signal {name}", schema)


def settings(folder: Path) -> Facts:
    for module in pkgutil.walk_packages(sagaplan.__path__, "sagaplan."):
        if not re.search(r"\.(examples|migrations|__main__)\b", module.name):
            import_module(module.name)
    for group in _settings_classes(BaseSettings):
        for name, field in group.model_fields.items():
            variable = str(field.validation_alias or group.model_config["env_prefix"] + name).upper()
            yield variable, "is", "read"
            if field.is_required():
                yield variable, REQUIRES, "a value"
            else:
                default = field.get_default(call_default_factory=True)
                yield variable, "has the default", json.dumps(default, default=os.fspath)
            yield from ((variable, "may be", value) for value in _choices(field.annotation))
    # No class declares these.
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "sagaplan").rglob("*.py"))
    if any('"SAGAPLAN_TRACEBACK"' in source for source in sources):
        yield "SAGAPLAN_TRACEBACK", "is", "read"
    for variable in re.findall(r"\$\{(SAGAPLAN_\w+)", (ROOT / "docker-compose.yml").read_text()):
        yield variable, "is", "read by Docker Compose"


def _settings_classes(base: type[BaseSettings]) -> Iterator[type[BaseSettings]]:
    for group in base.__subclasses__():
        if group.__module__.startswith("sagaplan."):
            yield group
        yield from _settings_classes(group)
