"""Styled lines, made so that no user's or model's text can be taken for markup or for a line of ours."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rich import get_console
from rich.text import Text

from sagaplan.cli.output import one_line

STYLES = {
    **dict.fromkeys(["done", "completed"], "green"),
    **dict.fromkeys(["failed", "unknown", "compensation_failed"], "bold red"),
    **dict.fromkeys(["waiting", "needs_attention", "cancelled", "degraded"], "yellow"),
    **dict.fromkeys(["compensating", "compensated"], "magenta"),
    **dict.fromkeys(["running", "planning", "polling"], "cyan"),
    **dict.fromkeys(["pending", "skipped", "queued"], "dim"),
}
_INLINE = 72


def line(*parts: str | tuple[str, str]) -> Text:
    """Each part is text, or text with its style."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((one_line(text), style) for text, style in pairs))


def show(lines: Iterable[Text]) -> None:
    if not (listed := list(lines)):
        return
    if (console := get_console()).file.isatty():
        for one in listed:
            console.print(one, soft_wrap=not one.no_wrap, no_wrap=one.no_wrap, overflow=one.overflow)
    else:
        print("\n".join(one.plain.rstrip() for one in listed), flush=True)


def column(steps: Iterable[str]) -> int:
    return min(max((line(step).cell_len for step in steps), default=0), 24)


def step_line(status: str, step: str, width: int, action: str, gist: str = "") -> Text:
    padding = " " * (width - line(step).cell_len)
    word = (f"  {status.replace('_', ' '):<12} ", STYLES.get(status, ""))
    row = line(word, (step, "bold"), f"{padding}  {action:<12}", (f"  {gist}", "dim"))
    if status in ("done", "running", "polling"):
        row.no_wrap, row.overflow = True, "ellipsis"
    return row


def field(label: str, text: str, style: str = "") -> Text:
    return line((f"{label:<8}", "dim"), " ", (text, style))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def exact(value: Any) -> str:
    """JSON on one line, with invisible characters spelt out."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    return character if character.isprintable() else json.dumps(character)[1:-1]


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def brief(value: Any) -> str:
    return cut(json.dumps(value, ensure_ascii=False), 60)


def block(label: str, value: Any, *, most: int, rest: str) -> Iterator[Text]:
    """A labelled value, in full up to `most` characters. `rest` is the command that shows all of it."""
    for text in _unfolded(label, value, "  "):
        yield line(text[:most])
        if (most := most - len(text)) <= 0:
            yield line((f"  Cut short here. All of it: {rest}", "bold yellow"))
            return


def _unfolded(label: str, value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, str) and "\n" in value:
        yield f"{indent}{label}"
        yield from (f"{indent}  | {''.join(map(_visible, part))}" for part in value.split("\n"))
    elif len(text := exact(value)) <= _INLINE or not isinstance(value, dict | list):
        yield f"{indent}{label} {text}"
    else:
        if isinstance(value, list):
            members = [("-", member) for member in value]
        else:
            members = [(f"{key if key.isidentifier() else exact(key)}:", one) for key, one in value.items()]
        below = (text for name, member in members for text in _unfolded(name, member, indent + "  "))
        yield f"{indent}- {next(below).lstrip()}" if label == "-" else f"{indent}{label}"
        yield from below


def command(*words: str) -> str:
    """A sagaplan command to paste into the shell that started this one."""
    return shlex.join([*_program(), *words])


def _program() -> list[str]:
    if shutil.which("sagaplan"):
        return ["sagaplan"]
    if (script := Path(sys.executable).with_name("sagaplan")).is_file():
        near = script.parent != Path.cwd() and script.is_relative_to(Path.cwd())
        return [os.path.relpath(script) if near else str(script)]
    return [sys.executable, "-m", "sagaplan"]
