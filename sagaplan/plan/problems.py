"""The problems that the check finds. People and the model's repair prompt are given the same list."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from unicodedata import normalize

from pydantic import BaseModel

from sagaplan.errors import BadInput


class Problem(BaseModel, frozen=True):
    code: str
    path: str
    """The place in the plan, such as `steps[2].args.cents`."""
    message: str
    line: int | None = None

    def __str__(self) -> str:
        place = ", ".join(filter(None, [f"line {self.line}" if self.line else "", self.path]))
        return f"{place}: {self.message}" if place else self.message


class InvalidPlan(BadInput):
    code = "INVALID_PLAN"

    def __init__(self, problems: Sequence[Problem], name: str = "The plan") -> None:
        count = "a problem" if len(problems) == 1 else f"{len(problems)} problems"
        super().__init__(
            "\n  ".join([f"{name} has {count}:", *map(str, problems)]),
            details={"problems": [problem.model_dump() for problem in problems]},
        )
        self.problems = list(problems)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or an empty string if none is close."""
    names = {_normalize(candidate): candidate for candidate in known}
    close = get_close_matches(_normalize(name), list(names), n=1)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def _normalize(name: str) -> str:
    return normalize("NFKC", name[:100]).casefold()
