"""The one JSON form of validated arguments.

It is read from the values that the function would get, and not from pydantic's serializers, because those may
rename, mask or leave out what the function sees.

A field goes under its validation alias, and a set becomes a sorted list. A `Decimal` is a number if it was
given as one, and otherwise text. A default that JSON cannot represent, such as `math.inf`, is left out, and
Python supplies it. If a validator returns an object with no JSON form, what was given is written instead.
"""

import dataclasses
import json
import math
from collections import deque
from collections.abc import Container, Iterator, Mapping
from contextlib import nullcontext, suppress
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sagaplan.caching import cached_property
from sagaplan.plan.check.secret_types import is_secret
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.jsondata import clean_text
from sagaplan.tools.files import File

Place = tuple[str | None, ...]
"""A path of keys, in which None stands for any item of a list. Validators may reorder a list."""

_PLAIN = frozenset([type(None), bool, int])


class NoJsonForm(Exception):
    """JSON cannot hold the value."""


@dataclasses.dataclass(frozen=True)
class Default:
    """Marks a part of a JSON form that nobody gave."""

    form: Any


class Aliases:
    """The key under which each field is given, read from a pydantic core schema."""

    def __init__(self, schema: Any = None) -> None:
        self._keys: dict[tuple[type, str], list[str]] = {}
        self.has_paths = False
        """Some field is read from a path, which a JSON Schema shows under the field's own name."""
        self._read(schema, dict)
        self.in_dicts = any(owner is dict for owner, _ in self._keys)
        """Some field of a TypedDict has an alias."""

    def _read(self, schema: Any, owner: type) -> None:
        if isinstance(schema, list | tuple):
            for inner in schema:
                self._read(inner, owner)
        elif isinstance(schema, dict):
            kind, fields = schema.get("type"), schema.get("fields")
            if kind in ("model", "dataclass", "typed-dict"):
                owner = dict if kind == "typed-dict" else schema["cls"]
            if kind == "dataclass-args":
                fields = {field["name"]: field for field in schema["fields"]}
            if kind in ("model-fields", "dataclass-args", "typed-dict") and fields:
                for name, field in fields.items():
                    self._note(owner, name, field.get("validation_alias"))
            for key, inner in schema.items():
                if key != "default" or kind != "default":
                    self._read(inner, owner)

    def _note(self, owner: type, name: str, alias: Any) -> None:
        if alias is None:
            return
        paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        keys = [path[0] for path in paths if len(path) == 1]
        self.has_paths |= not keys
        self._keys.setdefault((owner, name), []).extend(keys)

    def keys(self, owner: type, name: str) -> list[str]:
        """The keys that may give a field. The first is the one that the JSON Schema shows."""
        return [*self._keys.get((owner, name), ()), name]


class Writer:
    """Writes values as JSON, with each default inside a `Default`. `given` is what they were made from.

    A secret default is written only where `secrets` declares one, since it would be sealed nowhere else.
    """

    def __init__(self, aliases: Aliases, given: Any = None, secrets: Type = UNKNOWN) -> None:
        self._aliases, self._given, self._secrets = aliases, given, secrets

    def write(self, value: Any, place: Place = (), *, default: bool = False) -> Any:
        if type(value) in _PLAIN or (type(value) is str and value.isascii()):
            return value
        try:
            return self._write(value, place, default)
        except NoJsonForm:
            # A validator has made an object of its own, which the JSON that it was made from stands for.
            is_item = place[-1:] == (None,)
            if not default and not is_item and len(given := self._places.get(place, [])) == 1:
                return given[0]
            if not default and (place, str(value)) in self._texts:
                return str(value)
            raise

    @cached_property
    def _places(self) -> dict[Place, list[Any]]:
        places: dict[Place, list[Any]] = {}
        waiting: list[tuple[Place, Any]] = [((), self._given)]
        for place, value in waiting:
            places.setdefault(place, []).append(value)
            if isinstance(value, dict):
                waiting += (((*place, key), inner) for key, inner in value.items())
            elif isinstance(value, list):
                waiting += (((*place, None), inner) for inner in value)
        return places

    @cached_property
    def _texts(self) -> set[tuple[Place, str]]:
        return {(place, one) for place, given in self._places.items() for one in given if type(one) is str}

    @cached_property
    def _numbers(self) -> set[Place]:
        return {place for place, given in self._places.items() if {int, float} & set(map(type, given))}

    def _write(self, value: Any, place: Place, default: bool) -> Any:
        if type(value) is dict:
            return self._object(value, place, default)
        if isinstance(value, Enum):
            return self._write(value.value, place, default)
        if isinstance(value, RootModel):
            return self._write(value.root, place, default)
        if isinstance(value, Secret | SecretStr | SecretBytes):
            if default and not self._is_declared_secret(place):
                raise NoJsonForm
            return self._write(value.get_secret_value(), place, default)
        if isinstance(value, Decimal):
            return _as_number(value) if not default and place in self._numbers else str(value)
        if isinstance(value, list | tuple | deque | set | frozenset):
            items = [self.write(item, (*place, None), default=default) for item in value]
            return sorted(items, key=_order) if isinstance(value, set | frozenset) else items
        if isinstance(value, BaseModel | Mapping) or _is_dataclass(value):
            return self._object(value, place, default)
        return _scalar(value)

    def _is_declared_secret(self, place: Place) -> bool:
        declared = self._secrets
        for key in place:
            declared = (declared.element() if key is None else declared.field(key)) or UNKNOWN
        return is_secret(declared)

    def _object(self, value: Any, place: Place, default: bool) -> dict[str, Any]:
        written = {}
        for key, inner, is_default in self._fields(value, place):
            try:
                form = self.write(inner, (*place, key), default=default or is_default)
            except (NoJsonForm, RecursionError):
                if not is_default:
                    raise
            else:
                written[key] = Default(form) if is_default else form
        return written

    def _fields(self, value: Any, place: Place) -> Iterator[tuple[str, Any, bool]]:
        """Yield the key and the value of each field, and whether it is a default."""
        if type(value) is dict and not self._aliases.in_dicts:
            yield from ((_key(name), inner, False) for name, inner in value.items())
        elif isinstance(value, BaseModel):
            for name in filter(vars(value).__contains__, type(value).model_fields):
                key = self._aliases.keys(type(value), name)[0]
                yield key, vars(value)[name], name not in value.model_fields_set
            yield from ((key, inner, False) for key, inner in (value.model_extra or {}).items())
        elif isinstance(value, Mapping):
            for name, inner in value.items():
                # A TypedDict is a plain dict by this time, so only what was given shows which alias it has.
                keys = self._aliases.keys(dict, _key(name))
                given = (key for key in keys[::-1] if keys[1:] and (*place, key) in self._places)
                yield next(given, keys[-1]), inner, False
        else:
            for field in dataclasses.fields(value):
                if hasattr(value, field.name):
                    keys, inner = self._aliases.keys(type(value), field.name), getattr(value, field.name)
                    given_here = any((*place, key) in self._places for key in keys)
                    yield keys[0], inner, _is_default(field, inner, given=given_here, in_list=None in place)


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _is_default(field: dataclasses.Field[Any], value: Any, *, given: bool, in_list: bool) -> bool:
    """A dataclass does not remember what it was given, so the value has to show it."""
    if field.default_factory is not dataclasses.MISSING or isinstance(field.default, FieldInfo):
        return not given
    # One item of a list may give what another leaves out.
    return (in_list or not given) and (value is field.default or bool(value == field.default))


def _scalar(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, File):
        return value.describe()
    if isinstance(value, Iterator) or (isinstance(value, float) and not math.isfinite(value)):
        raise NoJsonForm
    try:
        form = value if type(value) is str else to_jsonable_python(value)
    except (ValueError, TypeError):
        raise NoJsonForm from None
    return clean_text(form) if isinstance(form, str) else form


def _key(key: Any) -> str:
    try:
        return clean_text(key if type(key) is str else next(iter(to_jsonable_python({key: None}))))
    except (ValueError, TypeError):
        raise NoJsonForm from None


def _as_number(value: Decimal) -> int | float | str:
    """A number, unless that would lose digits."""
    text = str(value)
    if text.lstrip("-").isdigit():
        return int(value)
    return float(value) if value.is_finite() and Decimal(repr(float(value))) == value else text


def _order(form: Any) -> tuple[int, Any]:
    if isinstance(form, int | float):
        return 0, form
    return (1, form) if isinstance(form, str) else (2, json.dumps(unmarked(form), sort_keys=True))


def has_json_form(default: Any) -> bool:
    try:
        Writer(Aliases()).write(default, default=True)
    except (NoJsonForm, RecursionError):
        return False
    return True


def unmarked(form: Any) -> Any:
    """The plain JSON of what a `Writer` wrote. A part with no default in it is not copied."""
    if isinstance(form, Default):
        return unmarked(form.form)
    plain = form
    if isinstance(form, (dict, list)):
        for key, inner in form.items() if isinstance(form, dict) else enumerate(form):
            if isinstance(inner, (dict, list, Default)) and (changed := unmarked(inner)) is not inner:
                plain = form.copy() if plain is form else plain
                plain[key] = changed
    return plain


def default_paths(form: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(form, Default):
        yield path
    elif isinstance(form, dict | list):
        for key, inner in form.items() if isinstance(form, dict) else enumerate(form):
            yield from default_paths(inner, (*path, str(key)))


def without_defaults_at(form: Any, places: Container[tuple[str | int, ...]]) -> Any:
    """Leave out the innermost default around each of these places. What was given stays."""

    def kept(part: Any, path: tuple[str | int, ...], default: bool) -> Any:
        if isinstance(part, Default):
            return Default(kept(part.form, path, True))
        if default and path in places:
            raise NoJsonForm
        if isinstance(part, list):
            return [kept(inner, (*path, index), default) for index, inner in enumerate(part)]
        if not isinstance(part, dict):
            return part
        fields = {}
        for key, inner in part.items():
            with suppress(NoJsonForm) if isinstance(inner, Default) else nullcontext():
                fields[key] = kept(inner, (*path, key), default)
        return fields

    return kept(form, (), False)


def agrees(form: Any, final: Any, *, any_default: bool = False) -> bool:
    """Whether a form is `final`, apart from defaults that `final` lacks because they were added later.

    With `any_default`, a default agrees with whatever stands in its place.
    """
    if isinstance(form, Default):
        return any_default or agrees(form.form, final)
    if isinstance(form, dict) and isinstance(final, dict):
        return final.keys() <= form.keys() and all(
            agrees(inner, final[key], any_default=any_default) if key in final else isinstance(inner, Default)
            for key, inner in form.items()
        )
    if isinstance(form, list) and isinstance(final, list):
        pairs = zip(form, final, strict=False)
        return len(form) == len(final) and all(agrees(*pair, any_default=any_default) for pair in pairs)
    return json_equal(form, final)
