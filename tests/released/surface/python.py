"""The facts of the Python API: names, members and parameters, but no annotations.

The paths in this file are the ones that programs import. They stay as they are when a module moves.
"""

import asyncio
import dataclasses
import inspect
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args, get_origin, get_overloads

from pydantic import BaseModel

from sagaplan import Client, File, Toolbox, Worker
from sagaplan.settings import Settings
from sagaplan.testing import Bench, ScriptedModel
from tests.released.surface.facts import REQUIRES, Facts

_EXPORTING = ("", ".testing", ".connectors", ".connectors.knowledge", ".telemetry.logs")
_OTHERS = {
    "engine.decisions": "Finding",
    "engine.events": "Event",
    "engine.state": "RunStatus StepStatus",
    "engine.values": "Failure",
    "errors": "SagaplanError BadInput NotFound SetupError ToolDefinitionError Refused ToolError",
    "plan.check": "Report",
    "plan.model": "Step Fallback",
    "plan.policy": "Actor ToolSpec",
    "plan.problems": "Problem InvalidPlan",
    "settings": "Settings",
    "store.views": "RunView StepView RequestView RunSummary RevisionView Usage FailedAttempt",
    "tools.tool": "Tool",
}
_PLUMBING = {
    "Actor": "may_use",
    "Approval": "gate",
    "Client": "__init__",
    "Failure": "of from_error",
    "File": "describe",
    "Run": "__init__",
    "ScriptedModel": "settings",
    "Settings": "make_home store_url",
    "Step": "references needs",
    "Tool": "__init__ call_job prepare_job undo_job gate_job renamed "
    "parameters returns prepared breaker concurrency",
}
"""Members that are not private by name, but are not in the manual and serve only sagaplan's own code."""
_PROTOCOLS = ("__aenter__", "__aexit__", "__enter__", "__exit__", "__iter__", "__call__")


def public_names() -> dict[str, Any]:
    """Each public path with what it gives. One that is gone is left out, so that the comparison names it."""
    paths = [f"sagaplan.{module}.{name}" for module, names in _OTHERS.items() for name in names.split()]
    for module in _EXPORTING:
        paths += [f"sagaplan{module}.{name}" for name in _find(f"sagaplan{module}.__all__") or ()]
    return {path: thing for path in paths if (thing := _find(path)) is not None}


def describe(folder: Path) -> Facts:
    names = public_names()
    classes = {path: thing for path, thing in names.items() if inspect.isclass(thing)}
    samples = list(_samples(names))
    for path, thing in names.items():
        if path in classes:
            yield from _class(path, thing, [one for one in samples if type(one) is thing])
            bases = classes | {"Exception": Exception, "pydantic.BaseModel": BaseModel}
            yield from ((path, "is a", name) for name, base in bases.items() if base in thing.__mro__[1:])
        elif inspect.isfunction(thing):
            yield from _function(path, thing)
        else:
            yield from ((path, "includes", repr(value)) for value in _literals(thing))
    yield from _package()


def _find(path: str) -> Any:
    try:
        return resolve_name(path)
    except (ImportError, AttributeError):
        return None


def _samples(names: dict[str, Any]) -> Iterator[Any]:
    """Instances, for the attributes that only `__init__` sets."""
    tools = Toolbox("shop")
    yield from (tools, tools.read(name="look")(lambda: 7), Worker(tools), File("a.txt", b""))
    for path, thing in names.items():
        if inspect.isclass(thing) and issubclass(thing, Exception):
            # An error that a later release adds may take other arguments.
            with suppress(TypeError):
                yield thing([] if path.endswith("InvalidPlan") else "It went wrong.")
    with ScriptedModel() as model:
        yield from (model, Bench(Settings.load(), model))

    async def connected() -> list[Any]:
        async with await Client.connect(tools) as client:
            return [client, client.run("any")]

    yield from asyncio.run(connected())


def _class(path: str, kind: type, samples: list[Any]) -> Facts:
    own = [base for base in kind.__mro__ if base.__module__.startswith("sagaplan")]
    members = {name for holder in (*own, *samples) for name in vars(holder)}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    members |= {field.name for field in fields}
    if issubclass(kind, BaseModel):
        members = {name for name in members if not hasattr(BaseModel, name)} | set(kind.model_fields)
    hidden = _PLUMBING.get(path.rpartition(".")[2], "").split()
    for name in sorted(members.difference(hidden)):
        if name.startswith("_") and name not in _PROTOCOLS:
            continue
        yield path, "has", name
        if not name.startswith("_") and inspect.isroutine(member := getattr(kind, name, None)):
            on_class = isinstance(inspect.getattr_static(kind, name), classmethod | staticmethod)
            yield from _function(f"{path}.{name}", member, skip=not on_class)
            if on_class:
                yield f"{path}.{name}", "is", "called on the class"
    if issubclass(kind, Exception) and hasattr(kind, "code"):
        yield path, "has the code", kind.code
    if issubclass(kind, BaseModel):
        yield from _model_fields(path, kind)
    elif "__init__" not in hidden:
        made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
        yield from _parameters(path, kind.__init__, skip=True, made=made)


def _model_fields(path: str, model: type[BaseModel]) -> Facts:
    for name, field in model.model_fields.items():
        yield path, "takes by name", name
        if field.alias:
            yield path, "takes by name", field.alias
        if field.is_required():
            yield path, REQUIRES, name
        else:
            yield path, "has the default", f"{name}={_shown(field.get_default(call_default_factory=True))}"


def _function(path: str, function: Any, skip: bool = False) -> Facts:
    yield path, "is", "awaited" if inspect.iscoroutinefunction(function) else "not awaited"
    yield from _parameters(path, function, skip=skip, made={})


def _parameters(path: str, function: Any, *, skip: bool, made: dict[str, Any]) -> Facts:
    """`skip` leaves out `self`, and `made` has the defaults that a dataclass's factories make."""
    options = [key for variant in (function, *get_overloads(function)) for key in _options(variant)]
    for position, one in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if one.kind is one.VAR_POSITIONAL:
            yield path, "takes by position", f"any number from {position}"
        elif one.kind is one.VAR_KEYWORD:
            yield from ((path, "takes by name", name) for name, _ in options or [("any name", False)])
            yield from ((path, REQUIRES, name) for name, required in options if required)
        else:
            if one.kind is not one.KEYWORD_ONLY:
                yield path, "takes by position", f"{position} {one.name}"
            if one.kind is not one.POSITIONAL_ONLY:
                yield path, "takes by name", one.name
            if one.default is one.empty:
                yield path, REQUIRES, one.name
            else:
                yield path, "has the default", f"{one.name}={_shown(made.get(one.name, one.default))}"


def _options(function: Any) -> list[tuple[str, bool]]:
    """The keys of `**options: Unpack[SomeTypedDict]`, each with whether it is required."""
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.VAR_KEYWORD:
            hint = one.annotation
            hint = eval(hint, inspect.unwrap(function).__globals__) if isinstance(hint, str) else hint
            for typed in (part for part in get_args(hint) if hasattr(part, "__required_keys__")):
                return [(key, key in typed.__required_keys__) for key in typed.__annotations__]
    return []


def _shown(default: Any) -> str:
    """A default's value, without the name of any internal class."""
    if isinstance(default, BaseModel):
        return f"a model with {default.model_dump(mode='json', exclude_defaults=True) or 'its defaults'}"
    return repr(default.as_posix() if isinstance(default, Path) else default)


def _literals(hint: Any) -> Iterator[Any]:
    hint = getattr(hint, "__value__", hint)
    if get_origin(hint) is None:
        yield hint
    for part in get_args(hint):
        yield from _literals(part)


def _package() -> Facts:
    installed = distribution("sagaplan")
    yield from (
        ("The package", "has the extra", name) for name in installed.metadata.get_all("Provides-Extra")
    )
    for entry in installed.entry_points:
        yield "The package", "has the entry point", f"{entry.group} {entry.name}"
        if entry.group == "pytest11":
            for name, thing in vars(import_module(entry.module)).items():
                if "fixture" in type(thing).__name__.lower():
                    yield "The package", "has the pytest fixture", name
