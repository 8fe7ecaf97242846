"""The functions and methods that an expression can call. There is no other way out of the interpreter."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from sagaplan.plan.expr import times
from sagaplan.plan.expr.arithmetic import (
    CONTEXT,
    bounded,
    calculate,
    exact,
    number_of,
    transform,
    whole_number,
)
from sagaplan.plan.expr.errors import Inapplicable, Undecidable
from sagaplan.plan.expr.formats import read_decimal
from sagaplan.plan.expr.keys import identities, sort_keys
from sagaplan.plan.expr.values import Declared, as_text, describe, is_number, raw
from sagaplan.plan.expr.work import LIST, OBJECT, READING, Work, to_json

Key = Callable[[Any], Any] | None
_ABSENT = object()
_SPACE = re.compile(r"\s")


def elements(value: Any, work: Work) -> list[Any]:
    """Return what a `for` goes through: a list's elements, an object's keys or the characters of a text."""
    if isinstance(value, list):
        return value
    if not isinstance(value := raw(value), dict | str):
        raise Inapplicable(f"{describe(value)} is not a list")
    work.spend(LIST + len(value) * (5 if isinstance(value, str) else 1))
    return list(value)


def _all_elements(work: Work, value: Any) -> list[Any]:
    found = elements(value, work)
    work.spend(LIST + len(found))
    return found


def key_text(key: Any, work: Work) -> str:
    """Return an object's key. A whole number is written out, since JSON has only text for keys."""
    if isinstance(key := raw(key), str):
        work.read(key)
        return key
    if not is_number(key):
        raise Inapplicable(f"a key is text or a whole number, and not {describe(key)}")
    work.spend(6)
    return str(whole_number(key, work))


def _text(value: Any, work: Work) -> str:
    if not isinstance(text := raw(value), str):
        raise Inapplicable(f"{describe(value)} is not text")
    work.read(text)
    return text


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Inapplicable(f"{describe(value)} is not an object")
    return value


def _len(work: Work, value: Any) -> int:
    if not isinstance(value := raw(value), list | dict | str):
        raise Inapplicable(f"{describe(value)} has no length")
    return len(value)


def _sum(work: Work, values: Any, start: Any = 0) -> Any:
    if not isinstance(start, list):
        start = transform(start, CONTEXT.plus, work)
    for value in _all_elements(work, values):
        start = calculate(start, "+", value, work)
    return start


def _ranked(work: Work, values: list[Any], key: Key, rank: Callable[..., Any]) -> Any:
    """Apply `sorted`, `min` or `max` to the indexes of the values."""
    compared = [key(value) for value in values] if key else values
    keys = sort_keys(compared, work) if len(values) > 1 else compared
    work.spend(3 * len(values))
    try:
        return rank(range(len(values)), key=keys.__getitem__)
    except TypeError:
        kinds = {type(one): describe(value) for one, value in zip(keys[::-1], compared[::-1], strict=True)}
        raise Undecidable(
            f"values such as {' and '.join(list(kinds.values())[:3])} have no order. "
            "Leave out those that are null or of another kind, or give a key"
        ) from None


def _sorted(work: Work, values: Any, key: Key = None, reverse: Any = False) -> list[Any]:
    found = _all_elements(work, values)
    return [found[index] for index in _ranked(work, found, key, partial(sorted, reverse=bool(reverse)))]


def _extreme(
    pick: Callable[..., Any], work: Work, *given: Any, key: Key = None, default: Any = _ABSENT
) -> Any:
    if found := _all_elements(work, given[0] if len(given) == 1 else list(given)):
        return found[_ranked(work, found, key, pick)]
    if default is _ABSENT:
        raise Inapplicable("the list is empty. Say what to give then, with default=")
    return default


def _round(work: Work, value: Any, ndigits: Any = None) -> Any:
    unit = CONTEXT.scaleb(1, 0 if ndigits is None else -whole_number(ndigits, work))
    rounded = transform(value, lambda number: CONTEXT.quantize(number, unit), work)
    return whole_number(rounded, work) if ndigits is None else rounded


def _range(work: Work, *bounds: Any) -> list[int]:
    numbers = [whole_number(bound, work) for bound in bounds]
    if numbers[2:] == [0]:
        raise Inapplicable("the step is zero")
    found = range(*numbers)
    work.spend(LIST + 3 * max(0, (found.stop - found.start) // found.step + 1))
    return list(found)


def _zip(work: Work, *lists: Any) -> list[list[Any]]:
    columns = [elements(one, work) for one in lists]
    work.spend(LIST + min(map(len, columns)) * (LIST + len(columns)))
    return [list(row) for row in zip(*columns, strict=False)]


def _enumerate(work: Work, values: Any, start: Any = 0) -> list[list[Any]]:
    found, first = elements(values, work), whole_number(start, work)
    return _zip(work, _range(work, first, first + len(found)), found)


def _str(work: Work, value: Any) -> str:
    if isinstance(value, Declared) and isinstance(value.raw, Decimal):
        text = f"{value.raw:f}"
    else:
        work.spend(READING)
        work.read(value)
        text = as_text(to_json(value, work))
    work.make_text(len(text))
    return text


def _number(work: Work, value: Any) -> Any:
    if isinstance(raw(value), str):
        work.spend(READING)
        if (number := read_decimal(_text(value, work).strip())) is None:
            raise Inapplicable(f"{describe(value)} cannot be read as a number")
        return exact(CONTEXT.plus(number))
    return transform(value, CONTEXT.plus, work)


def _int(work: Work, value: Any) -> int:
    return int(value) if isinstance(value, bool) else bounded(int(number_of(_number(work, value), work)))


def _float(work: Work, value: Any) -> float:
    return float(value if isinstance(value, bool) else number_of(_number(work, value), work))


def _groups(work: Work, values: Any, key: Key) -> Iterable[tuple[Any, list[Any]]]:
    found = _all_elements(work, values)
    keys = [key(value) for value in found] if key else found
    groups: dict[str, tuple[Any, list[Any]]] = {}
    for name, one, value in zip(identities(keys, work), keys, found, strict=True):
        if name not in groups:
            work.spend(OBJECT + LIST)
            groups[name] = (one, [])
        groups[name][1].append(value)
    return groups.values()


def _unique(work: Work, values: Any, key: Key = None) -> list[Any]:
    return [members[0] for _, members in _groups(work, values, key)]


def _group_by(work: Work, values: Any, key: Key) -> list[dict[str, Any]]:
    return [{"key": one, "items": members} for one, members in _groups(work, values, key)]


def _flatten(work: Work, values: Any) -> list[Any]:
    flat: list[Any] = []
    for value in _all_elements(work, values):
        flat += _all_elements(work, value) if isinstance(value, list) else [value]
    return flat


def _chunks(work: Work, values: Any, size: Any) -> list[list[Any]]:
    if (length := whole_number(size, work)) < 1:
        raise Inapplicable(f"the size of a chunk is at least 1, and not {length}")
    found = _all_elements(work, values)
    work.spend(LIST * (len(found) // length))
    return [found[start : start + length] for start in range(0, len(found), length)]


def _recase(change: Callable[[str], str], work: Work, value: Any) -> str:
    text = _text(value, work)
    # Outside ASCII, one character can become three.
    work.make_text(len(text) * (1 if text.isascii() else 3))
    return change(text)


def _strip(work: Work, value: Any, characters: Any = None) -> str:
    text, unwanted = _text(value, work), None if characters is None else _text(characters, work)
    work.make_text(len(text) * (1 + len(unwanted or "") // 16))
    return text.strip(unwanted)


def _has_end(test: Callable[[str, tuple[str, ...]], bool], work: Work, value: Any, ends: Any) -> bool:
    wanted = tuple(_text(end, work) for end in (ends if isinstance(ends, list) else [ends]))
    return test(_text(value, work), wanted)


def search(text: str, part: str, work: Work) -> None:
    """Charge for looking for a part of a text. At worst, much of the part is compared at each position."""
    work.spend(1 + len(text) * min(len(part) + 8, 256) // 128)


def _split(work: Work, value: Any, sep: Any = None, maxsplit: Any = -1) -> list[str]:
    text, separator = _text(value, work), None if sep is None else _text(sep, work)
    if separator == "":
        raise Inapplicable("the separator is empty. For the characters of a text, use list(...)")
    work.make_text(len(text))
    search(text, separator or " ", work)
    most = _count(maxsplit, text, work)
    pieces = text.count(separator) if separator else _SPACE.subn("", text)[1]
    work.spend(LIST + 5 * min(pieces, most))
    return text.split(separator, most)


def _count(given: Any, text: str, work: Work) -> int:
    """Read a number of times, where a negative one means as often as is possible in the text."""
    count = whole_number(given, work)
    return count if 0 <= count <= len(text) else len(text) + 1


def _replace(work: Work, value: Any, old: Any, new: Any, count: Any = -1) -> str:
    text, before, after = _text(value, work), _text(old, work), _text(new, work)
    search(text, before, work)
    times_replaced = min(text.count(before), _count(count, text, work))
    work.make_text(len(text) + times_replaced * len(after))
    return text.replace(before, after, times_replaced)


def _join(work: Work, value: Any, values: Any) -> str:
    separator, found = _text(value, work), _all_elements(work, values)
    if others := [one for one in found if not isinstance(raw(one), str)]:
        raise Inapplicable(f"{describe(others[0])} is not text. Write it out with str(...)")
    texts = [_text(one, work) for one in found]
    work.make_text(sum(map(len, texts)) + len(separator) * len(texts))
    return separator.join(texts)


def _values(work: Work, value: Any) -> list[Any]:
    work.spend(LIST + len(_object(value)))
    return list(value.values())


@dataclass(frozen=True)
class Function:
    usage: str
    run: Callable[..., Any] | None
    """It takes the allowance first. The interpreter itself runs those that have None."""
    least: int = 1
    most: int = 1
    """The numbers of positional arguments, not counting a method's receiver."""
    options: tuple[str, ...] = ()


FUNCTIONS = {
    "len": Function("len(list)", _len),
    "sum": Function("sum(list)", _sum, 1, 2),
    "min": Function(
        "min(list, key=, default=) or min(a, b)", partial(_extreme, min), 1, 99, ("key", "default")
    ),
    "max": Function(
        "max(list, key=, default=) or max(a, b)", partial(_extreme, max), 1, 99, ("key", "default")
    ),
    "sorted": Function("sorted(list, key=lambda x: ..., reverse=True)", _sorted, options=("key", "reverse")),
    "reversed": Function("reversed(list)", lambda work, values: _all_elements(work, values)[::-1]),
    "any": Function("any(list)", None),
    "all": Function("all(list)", None),
    "abs": Function("abs(number)", lambda work, value: transform(value, CONTEXT.abs, work)),
    "round": Function("round(number) or round(number, places)", _round, 1, 2),
    "range": Function("range(stop) or range(start, stop, step)", _range, 1, 3),
    "zip": Function("zip(list, list)", _zip, 1, 99),
    "enumerate": Function("enumerate(list, start=0)", _enumerate, 1, 2, ("start",)),
    "list": Function("list(values)", _all_elements),
    "str": Function("str(value)", _str),
    "int": Function("int(value)", _int),
    "float": Function("float(value)", _float),
    "number": Function("number(text)", _number),
    "unique": Function("unique(list, key=)", _unique, options=("key",)),
    "flatten": Function("flatten(lists)", _flatten),
    "chunks": Function("chunks(list, size)", _chunks, 2, 2),
    "group_by": Function("group_by(list, key=lambda x: ...)", _group_by, options=("key",)),
    "now": Function("now()", None, 0, 0),
    "today": Function("today()", None, 0, 0),
    "add_time": Function('add_time(time, "-30d")', times.add_time, 2, 2),
    "days_between": Function("days_between(start, end)", partial(times.between, unit=times.DAY), 2, 2),
    "seconds_between": Function("seconds_between(start, end)", partial(times.between, unit=1), 2, 2),
    ".lower": Function("text.lower()", partial(_recase, str.lower), 0, 0),
    ".upper": Function("text.upper()", partial(_recase, str.upper), 0, 0),
    ".strip": Function("text.strip() or text.strip(characters)", _strip, 0, 1),
    ".startswith": Function("text.startswith(start)", partial(_has_end, str.startswith)),
    ".endswith": Function("text.endswith(end)", partial(_has_end, str.endswith)),
    ".split": Function("text.split() or text.split(separator, most)", _split, 0, 2),
    ".replace": Function("text.replace(old, new)", _replace, 2, 3),
    ".join": Function("separator.join(texts)", _join),
    ".get": Function("object.get(key) or object.get(key, default)", None, 1, 2),
    ".keys": Function("object.keys()", lambda work, value: elements(_object(value), work), 0, 0),
    ".values": Function("object.values()", _values, 0, 0),
    ".items": Function("object.items()", lambda work, value: _zip(work, value, _values(work, value)), 0, 0),
}
