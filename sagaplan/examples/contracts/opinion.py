"""Puts the findings, the credit look-ups and the past contracts together as an opinion in Markdown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from checklist import CHECKS, CheckId, Finding, is_about
from clauses import Contract, Party
from pydantic import BaseModel, Field
from wording import PHRASES


class Judged(BaseModel):
    clause: int
    by_model: bool
    findings: list[Finding]


class Review(BaseModel):
    checks: list[CheckId]
    judged: list[Judged]
    errors: dict[int, str] = Field(default={}, description="Why a clause was not judged, by its index.")


class Credit(Party):
    rating: str | None = None
    remark: str = ""
    error: str = ""


class Precedent(BaseModel):
    id: str
    text: str
    outcome: str


class Precedents(BaseModel):
    check: CheckId
    found: list[Precedent]
    cached_on: date | None = None


@dataclass
class Draft:
    contract: Contract
    review: Review
    credit: list[Credit] | None
    precedents: list[Precedents]

    def say(self, key: str, *values: object) -> str:
        return PHRASES[key][self.contract.language].format(*values)

    def name(self, check: CheckId) -> str:
        return CHECKS[check].name[self.contract.language]

    def listed(self, key: str, items: Iterable[str]) -> list[str]:
        joined = ("；" if self.contract.language == "zh" else "; ").join(items)
        return [self.say(key, joined)] if joined else []

    def not_judged(self) -> dict[int, str]:
        judged = {one.clause for one in self.review.judged}
        return {clause.index: clause.title for clause in self.contract.clauses if clause.index not in judged}

    def summary(self) -> list[str]:
        """How the review was made and what it lacks, for the top of the opinion and for the approver."""
        clauses, judged = self.contract.clauses, self.review.judged
        count = sum(len(one.findings) for one in judged)
        lines = [self.say(self.contract.kind), self.say("counts", len(judged), len(clauses), count)]
        if any(one.by_model for one in judged):
            alone = {one.clause for one in judged if not one.by_model}
            lines += [self.say("model")]
            lines += self.listed("rules_only", (one.title for one in clauses if one.index in alone))
        elif judged:
            lines += [self.say("no_model")]
        text = " ".join(clause.text for clause in clauses)
        missing = (one for one in self.review.checks if CHECKS[one].required and not is_about(one, text))
        return [
            *lines,
            *self.listed("not_judged", self.not_judged().values()),
            *self.listed("missing", map(self.name, missing)),
            *self.contract.notes,
        ]

    def markdown(self) -> str:
        summary = [*self.summary(), *self.listed("checklist", map(self.name, self.review.checks))]
        blocks = [f"# {plain(self.say('title', self.contract.file))}", bullets(summary)]
        failures = [f"{title}: {self.review.errors.get(n, '')}" for n, title in self.not_judged().items()]
        for heading, section in {
            "failures": [bullets(failures)] if failures else [],
            "parties": list(self.parties()),
            "findings": list(self.findings()),
            "past": list(self.past()),
        }.items():
            blocks += [f"## {self.say(heading)}", *section] if section else []
        return "\n\n".join(blocks) + "\n"

    def parties(self) -> Iterator[str]:
        if self.credit is None:
            return
        lines = []
        for party in self.credit:
            standing = self.say("rating", party.rating) if party.rating else self.say("unrated")
            standing = self.say("no_credit", party.error) if party.error else f"{standing}. {party.remark}"
            lines.append(f"{party.role}: {party.name}, {standing}")
        if len(lines) < 2:
            lines.append(self.say("one_party" if lines else "no_parties"))
        yield bullets(lines)

    def findings(self) -> Iterator[str]:
        titles = {clause.index: clause.title for clause in self.contract.clauses}
        for judged in self.review.judged:
            if judged.findings:
                yield f"### {plain(titles[judged.clause])}"
            for one in judged.findings:
                yield f"**{self.name(one.check)}** ({self.say(f'by_{one.by}')}): {plain(one.concern)}"
                yield f"> {line(one.quote)}"

    def past(self) -> Iterator[str]:
        searches = {one.check: one for one in self.precedents}
        for check in dict.fromkeys(one.check for judged in self.review.judged for one in judged.findings):
            yield f"### {self.name(check)}"
            if not (search := searches.get(check)):
                yield self.say("no_search")
                continue
            if search.cached_on:
                yield self.say("cached", search.cached_on)
            found = [f"{one.id}: “{one.text}” {one.outcome}" for one in search.found]
            yield bullets(found) or self.say("no_past")


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {line(item)}" for item in items)


def line(text: str) -> str:
    """Like `plain`, for text that begins a line, where it could also start a list or a heading."""
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+#>]))", r"\1\\", plain(text))


def plain(text: str) -> str:
    """Escape a contract's or a model's words, so that a Markdown viewer shows them as they are."""
    printable = re.sub("[\x00-\x1f\x7f-\x9f]", " ", text)
    return re.sub(r"[\\`*_<\[~]|&(?=#?\w+;)", r"\\\g<0>", " ".join(printable.split()))
