"""Reading a table of settings, from sagaplan.toml or from a connector's keywords."""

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


def read_table(model: type[M], given: Mapping[str, Any], source: str) -> M:
    """Report every fault at once. Values are never quoted, as one may be a secret."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        faults = [_explain(model, fault) for fault in error.errors()]
    count = "a problem" if len(faults) == 1 else f"{len(faults)} problems"
    raise BadConfig("\n  ".join([f"{source} has {count}:", *faults]))


def _explain(model: type[BaseModel], fault: ErrorDetails) -> str:
    # A table with no name of its own, such as [sql], is held under its kind's.
    parts = fault["loc"][1:] if fault["loc"][:1] == fault["loc"][1:2] else fault["loc"]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    if fault["type"] == "extra_forbidden":
        message = "No such key." + _hint(model, fault["loc"])
    elif fault["type"] == "missing":
        message = "This key is required."
    elif fault["type"] in ("int_type", "bool_type"):
        message = (
            f"Give {'a whole number' if fault['type'] == 'int_type' else 'true or false'}, without quotes."
        )
    elif fault["type"] in ("model_type", "dict_type"):
        message = "This should be a table of keys and values."
    else:
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "This should")
    return f"{place.removeprefix('.')}: {message.rstrip('.')}{'.' * (message[-1] != '?')}".removeprefix(": ")


def _hint(root: type[BaseModel], place: tuple[int | str, ...]) -> str:
    key, known = str(place[-1]), _keys_at(root, place[:-1])
    if key in root.model_fields:
        return f" If you mean the top-level {key!r}, move it above the first [table]."
    return did_you_mean(key.lower(), known) or f" The keys here are: {', '.join(known)}."


def _keys_at(model: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    if not place:
        return list(model.model_fields)
    annotation = model.model_fields[str(place[0])].annotation
    inner = next(_models_in(annotation))
    return _keys_at(inner, place[2:] if get_origin(annotation) in (dict, list, tuple) else place[1:])


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)
