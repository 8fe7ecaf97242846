"""Facts about the public surface, their text form, and the rule for comparing them.

A fact has a subject, a verb and a value. Every fact of a release must still be true, and new ones may be
added. The verb `requires` works the other way: a released subject may require less, and never more.
"""

from collections.abc import Iterable, Iterator

Fact = tuple[str, str, str]
Facts = Iterator[Fact]

REQUIRES = "requires"
_BETWEEN = " | "


def breaks(released: Iterable[Fact], today: Iterable[Fact]) -> list[str]:
    then, now = set(released), set(today)
    subjects = {subject for subject, _, _ in then}
    lost = [fact for fact in then - now if fact[1] != REQUIRES]
    demanded = [fact for fact in now - then if fact[1] == REQUIRES and fact[0] in subjects]
    return [
        *(f"No longer true: {' '.join(fact)}" for fact in sorted(lost)),
        *(f"New: {' '.join(fact)}" for fact in sorted(demanded)),
    ]


def to_text(facts: Iterable[Fact]) -> str:
    """Write each subject on a line, and under it each verb with its values."""
    grouped: dict[str, dict[str, list[str]]] = {}
    for subject, verb, value in dict.fromkeys(facts):
        grouped.setdefault(subject, {}).setdefault(verb, []).append(value)
    lines = []
    for subject in sorted(grouped):
        lines += [
            subject,
            *(f"    {verb}: {_BETWEEN.join(found)}" for verb, found in grouped[subject].items()),
        ]
    return "\n".join(lines) + "\n"


def from_text(text: str) -> Facts:
    subject = ""
    for line in text.splitlines():
        if line.startswith(" "):
            verb, values = line.lstrip().split(": ", 1)
            yield from ((subject, verb, value) for value in values.split(_BETWEEN))
        else:
            subject = line
