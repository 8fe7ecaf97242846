"""Reads the descriptions of a function's arguments from its docstring, in Google, NumPy or Sphinx style."""

import re
from collections import Counter
from collections.abc import Collection

from sagaplan.plan.policy import Schema

_MARKUP = {
    *("args", "arguments", "parameters", "params", "keyword", "other", "optional"),
    *("param", "parameter", "arg", "argument", "key", "type"),
}


def split_docstring(text: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """Return a docstring without its entries for these parameters, and what each entry says.

    The docstring is returned whole if taking it apart would lose any other word.
    """
    if not any(name in text for name in names):
        return text, {}
    # This is imported here so that a program whose docstrings name no parameter never loads the parser.
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
        entries = [
            one for one in parsed.params if one.description and set(_names(one.arg_name)) <= set(names)
        ]
        parsed.meta = [one for one in parsed.meta if one not in entries]
        rest = docstring_parser.compose(parsed).strip()
    except Exception:
        # A docstring is free text, and the parser fails on some in ways of its own. The tool must still load.
        return text, {}
    said = {
        name: " ".join((one.description or "").split()) for one in entries for name in _names(one.arg_name)
    }
    moved = " ".join(f"{one.arg_name} {one.description}" for one in entries)
    types = " ".join(f"{one.arg_name} {one.type_name}" for one in entries)
    lost = _words(text) - _words(f"{rest} {moved} {types}")
    return (rest if said and lost.keys() <= _MARKUP else text), said


def with_descriptions(schema: Schema, descriptions: dict[str, str]) -> Schema:
    """Return an input schema in which these arguments have these descriptions."""
    if not descriptions:
        return schema
    fields = schema["properties"]
    return schema | {
        "properties": fields
        | {key: fields[key] | {"description": text} for key, text in descriptions.items()}
    }


def _names(heading: str) -> list[str]:
    """NumPy style lets one entry describe several parameters."""
    return [name.strip() for name in heading.split(",")]


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.casefold()))
