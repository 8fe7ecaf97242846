"""Loads the .env file."""

import io
import os
import sys
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from sagaplan.plan.text import read_text


def load_dotenv(folder: Path = Path()) -> None:
    """Put the variables of its .env into the environment. A variable that is already set keeps its value."""
    for name, value in read_dotenv(folder).items():
        os.environ.setdefault(name, value)


def read_dotenv(folder: Path) -> dict[str, str]:
    # Some people call their virtual environment .env.
    if not (file := folder / ".env").is_file():
        return {}
    pairs = []
    for line in parse_stream(io.StringIO(read_text(file, limit=2**20))):
        if line.key and line.value is not None and "=" not in line.key and "\0" not in line.key + line.value:
            pairs.append((line.key, line.value))
        elif line.key or line.error:
            text = line.original.string
            number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            print(
                f"{file}, line {number}: skipped, as it is not NAME=value. Check its quotes.", file=sys.stderr
            )
    resolved = resolve_variables(pairs, override=False)
    return {_encodable(name): _encodable(value or "") for name, value in resolved.items()}


def _encodable(text: str) -> str:
    """If the locale cannot encode the text, keep its UTF-8 bytes, as a shell would."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode())
    return text
