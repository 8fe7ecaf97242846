"""Finds the toolbox in a user's Python file or module."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from sagaplan.errors import SagaplanError, SetupError
from sagaplan.plan.problems import did_you_mean
from sagaplan.tools.toolbox import Toolbox

_PACKAGE = Path(__file__).parent.parent


class BadTools(SetupError):
    code = "BAD_TOOLS"


def import_toolbox(target: str, root: Path) -> Toolbox:
    """Load `FILE.py`, `FILE.py:name`, `module` or `module:name`."""
    source, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        source, name = target, ""
    is_file = source.endswith(".py") or ("." in source and os.path.isfile(root / source))
    if not is_file and all(part.isidentifier() for part in source.split(".")):
        _make_importable(root)
        with _importing(source):
            module = import_module(source)
    else:
        module = _import_file(root / Path(source).expanduser(), source)
    return _toolbox_in(module, source, name)


def _make_importable(folder: Path) -> None:
    # The folder goes last, so that a user's email.py or calendar.py cannot shadow a module that sagaplan
    # needs.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_file(path: Path, source: str) -> ModuleType:
    if not path.is_file() or path.suffix != ".py":
        hint = did_you_mean(path.name, [sibling.name for sibling in path.parent.glob("*.py")])
        raise BadTools(f"There is no Python file at {source}.{hint or ' Give a FILE.py or module:name.'}")
    path = path.resolve()
    _make_importable(path.parent)
    with _importing(source):
        name = _module_name(path)
        if name in sys.modules:
            return sys.modules[name]
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        # Dataclasses and pydantic look a class's module up by name to read its annotations.
        module = sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return module


def _module_name(path: Path) -> str:
    """Return the name that `import` gives the file, so that it runs only once, or else an unused name."""
    top = path.parent
    while (top / "__init__.py").is_file() and top.name.isidentifier():
        top = top.parent
    _make_importable(top)
    name = ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")
    try:
        spec = find_spec(name) if "." not in path.stem else None
    except ValueError:
        spec = None
    if spec and spec.origin and Path(spec.origin).resolve() == path:
        return name
    return f"tools_{sha256(bytes(path)).hexdigest()[:12]}"


@contextmanager
def _importing(source: str) -> Iterator[None]:
    """Turn errors in the user's module into `BadTools`, and send what it prints to standard error."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except SyntaxError as error:
        location = _location(error.filename or source, error.lineno)
        raise BadTools(f"Cannot load {source}. {location}: SyntaxError: {error.msg}") from None
    except (Exception, SystemExit) as error:
        sagaplan_error = error if isinstance(error, SagaplanError) else None
        cause = sagaplan_error.message if sagaplan_error else f"{type(error).__name__}: {error}"
        code = sagaplan_error.code if sagaplan_error else None
        raise BadTools(f"Cannot load {source}. {_error_location(error)}{cause}", code=code) from None


def _error_location(error: BaseException) -> str:
    """Return the last line of the user's own code in the traceback, or else the first module-level line."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(_PACKAGE))
    files = [frame for frame in frames if not frame.filename.startswith("<")]
    user_frames = [frame for frame in files if not any(map(Path(frame.filename).is_relative_to, libraries))]
    shown_frames = user_frames[-1:] or [frame for frame in files if frame.name == "<module>"][:1]
    return "".join(f"{_location(frame.filename, frame.lineno)}: " for frame in shown_frames)


def _location(filename: str, line: int | None) -> str:
    path = Path(filename)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{shown}, line {line}" if line else str(shown)


def _toolbox_in(module: ModuleType, source: str, name: str) -> Toolbox:
    toolboxes = {key: value for key, value in vars(module).items() if isinstance(value, Toolbox)}
    if not toolboxes:
        raise BadTools(f"{source} has no toolbox. Declare one at its top level: tools = Toolbox('shop')")
    if name in toolboxes:
        return toolboxes[name]
    if name:
        hint = did_you_mean(name, toolboxes) or f" It has: {', '.join(toolboxes)}."
        raise BadTools(f"{source} has no toolbox called {name!r}.{hint}")
    if len(set(toolboxes.values())) > 1:
        raise BadTools(
            f"{source} has several toolboxes: {', '.join(toolboxes)}. "
            f"Name one, as in {source}:{list(toolboxes)[-1]}"
        )
    return next(iter(toolboxes.values()))
