"""Builds styled lines of output.

Text from users and models is escaped, so it cannot be read as markup or imitate a line of output.
"""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from rich import get_console
from rich.text import Text

from sagaplan.cli.output import one_line

STYLES = {
    **dict.fromkeys(["done", "completed"], "green"),
    **dict.fromkeys(["failed", "unknown", "compensation_failed"], "bold red"),
    **dict.fromkeys(["waiting", "needs_attention", "cancelled", "degraded", "left_out"], "yellow"),
    "fell_back": "yellow",
    **dict.fromkeys(["compensating", "compensated"], "magenta"),
    **dict.fromkeys(["running", "planning", "polling"], "cyan"),
    **dict.fromkeys(["pending", "skipped", "queued"], "dim"),
}
_MAX_INLINE_LENGTH = 72


def line(*parts: str | tuple[str, str]) -> Text:
    """Build a line from parts, each of which is a string or a (string, style) pair."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((one_line(text), style) for text, style in pairs))


def show(lines: Iterable[Text]) -> None:
    if not (rows := list(lines)):
        return
    if (console := get_console()).file.isatty():
        for row in rows:
            console.print(row, soft_wrap=not row.no_wrap, no_wrap=row.no_wrap, overflow=row.overflow)
    else:
        print("\n".join(row.plain.rstrip() for row in rows), flush=True)


def column_width(steps: Iterable[str]) -> int:
    """Return the width of the column of step ids."""
    return min(max((line(step).cell_len for step in steps), default=0), 24)


def step_line(status: str, step: str, width: int, action: str, summary: str = "") -> Text:
    padding = " " * (width - line(step).cell_len)
    word = (f"  {status.replace('_', ' '):<12} ", STYLES.get(status, ""))
    row = line(word, (step, "bold"), f"{padding}  {action:<12}", (f"  {summary}", "dim"))
    if status in ("done", "running", "polling"):
        row.no_wrap, row.overflow = True, "ellipsis"
    return row


def field(label: str, text: str, style: str = "") -> Text:
    return line((f"{label:<8}", "dim"), " ", (text, style))


def command_hint(purpose: str, *words: str) -> Text:
    """Return a line with a command to paste, and its purpose."""
    return line(f"  {purpose + ':':<20} ", (command(*words), "cyan"))


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_names(names: list[str], limit: int = 10) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def exact_json(value: Any) -> str:
    """Return JSON on one line, with invisible characters escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else "".join(map(_escape_invisible, text))


def _escape_invisible(character: str) -> str:
    return character if character.isprintable() else json.dumps(character)[1:-1]


def truncate(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def short_json(value: Any) -> str:
    return truncate(json.dumps(value, ensure_ascii=False), 60)


def block(
    label: str, value: Any, *, limit: int, full_command: str, defaults: Collection[str] = ()
) -> Iterator[Text]:
    """Yield a labelled value, cut off after `limit` characters. `full_command` shows all of it.

    `defaults` has the dotted paths of the parts to mark as defaults.
    """
    for text in _value_lines(label, value, "  ", defaults):
        yield line(text[:limit])
        if (limit := limit - len(text)) <= 0:
            yield line((f"  The output is truncated. To see all of it: {full_command}", "bold yellow"))
            return


def _value_lines(label: str, value: Any, indent: str, defaults: Collection[str]) -> Iterator[str]:
    mark = "  (default)" if "" in defaults else ""
    has_marks_inside = any(defaults)
    if isinstance(value, str) and "\n" in value:
        yield f"{indent}{label}{mark}"
        yield from (f"{indent}  | {''.join(map(_escape_invisible, part))}" for part in value.split("\n"))
    elif not (value and isinstance(value, dict | list)) or (
        len(exact_json(value)) <= _MAX_INLINE_LENGTH and not has_marks_inside
    ):
        yield f"{indent}{label} {exact_json(value)}{mark}"
    else:
        below = (
            text
            for key, member in (enumerate(value) if isinstance(value, list) else value.items())
            for text in _value_lines(_member_label(key), member, indent + "  ", _paths_under(key, defaults))
        )
        yield f"{indent}- {next(below).lstrip()}" if label == "-" else f"{indent}{label}{mark}"
        yield from below


def _member_label(key: str | int) -> str:
    return "-" if isinstance(key, int) else f"{key if key.isidentifier() else exact_json(key)}:"


def _paths_under(key: str | int, paths: Collection[str]) -> list[str]:
    return [path[len(f"{key}.") :] for path in paths if f"{path}.".startswith(f"{key}.") and path]


def command(*words: str) -> str:
    """Return a sagaplan command that can be pasted into the shell that started this process."""
    return shlex.join([*_program(), *words])


def _program() -> list[str]:
    if shutil.which("sagaplan"):
        return ["sagaplan"]
    if (script := Path(sys.executable).with_name("sagaplan")).is_file():
        is_under_cwd = script.parent != Path.cwd() and script.is_relative_to(Path.cwd())
        return [os.path.relpath(script) if is_under_cwd else str(script)]
    return [sys.executable, "-m", "sagaplan"]
