"""Reads a table of settings, from sagaplan.toml or from a connector's keyword arguments."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sagaplan.errors import SetupError
from sagaplan.plan.problems import did_you_mean

M = TypeVar("M", bound=BaseModel)


class BadConfig(SetupError):
    code = "BAD_CONFIG"


class Table(BaseModel, frozen=True, extra="forbid"):
    pass


def read_table(model: type[M], values: Mapping[str, Any], source: str) -> M:
    """Validate the settings, and report every problem at once.

    The message never quotes a value, because it may be a secret.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_explain(model, detail) for detail in error.errors()]
    count = "a problem" if len(problems) == 1 else f"{len(problems)} problems"
    raise BadConfig("\n  ".join([f"{source} has {count}:", *problems]))


def _explain(model: type[BaseModel], detail: ErrorDetails) -> str:
    # An unnamed table such as [sql] is stored as [sql.sql], so the repeated part is dropped.
    parts = detail["loc"][1:] if detail["loc"][:1] == detail["loc"][1:2] else detail["loc"]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    if detail["type"] == "extra_forbidden":
        message = "No such key." + _hint(model, detail["loc"])
    elif detail["type"] == "missing":
        message = "This key is required."
    elif detail["type"] in ("int_type", "bool_type"):
        message = (
            f"Give {'a whole number' if detail['type'] == 'int_type' else 'true or false'}, without quotes."
        )
    elif detail["type"] in ("model_type", "dict_type"):
        message = "This should be a table of keys and values."
    else:
        message = detail["msg"].removeprefix("Value error, ").replace("Input should", "This should")
    return f"{path.removeprefix('.')}: {message.rstrip('.')}{'.' * (message[-1] != '?')}".removeprefix(": ")


def _hint(root: type[BaseModel], loc: tuple[int | str, ...]) -> str:
    key, known = str(loc[-1]), _keys_at(root, loc[:-1])
    if key in root.model_fields:
        return f" If you mean the top-level {key!r}, move it above the first [table]."
    return did_you_mean(key.lower(), known) or f" The keys here are: {', '.join(known)}."


def _keys_at(model: type[BaseModel], loc: tuple[int | str, ...]) -> list[str]:
    if not loc:
        return list(model.model_fields)
    annotation = model.model_fields[str(loc[0])].annotation
    inner = next(_models_in(annotation))
    return _keys_at(inner, loc[2:] if get_origin(annotation) in (dict, list, tuple) else loc[1:])


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)
