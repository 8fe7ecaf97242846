"""Insurance claims: screen them cheaply, give the suspect ones to a reviewer, and pay each at most once."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from sagaplan import Approval, Context, Retry, Toolbox, ToolError
from sagaplan.connectors.knowledge import KnowledgeConfig, knowledge_tools

HERE = Path(__file__).resolve().parent
CASES = os.environ.get("CLAIMS_CASES") or "cases.jsonl"
# Low on purpose: a false alarm costs a reviewer's minute, and a miss costs the claim.
THRESHOLD = 20

tools = Toolbox("claims").include(
    knowledge_tools(KnowledgeConfig(paths=[CASES], collection="claims"), root=HERE)
)

Decision = Literal["pay", "decline"]


class Claim(BaseModel):
    id: str = Field(min_length=1)
    account: str = Field(min_length=1)
    cents: int = Field(gt=0, strict=True)
    insured_on: date
    happened_on: date
    reported_on: date
    earlier_claims: int = Field(ge=0)
    has_receipts: bool
    story: str = Field(min_length=1)


class Screened(BaseModel):
    clear: list[str]
    suspect: list[str]


class Case(BaseModel):
    id: str
    story: str
    finding: str


class Dossier(BaseModel):
    claim: Claim
    score: int
    signals: list[str]
    similar: list[Case]


class Settlement(BaseModel):
    claim: str
    decision: Decision
    account: str
    cents: int
    """What is paid: nothing, for a claim that is declined."""


def signals(claim: Claim) -> dict[str, int]:
    """The points are made up, and fitted to nothing. Put your own rules or classifier here."""
    rules = [
        ("insured for under 30 days", 30, (claim.happened_on - claim.insured_on).days < 30),
        ("over 5,000.00", 25, claim.cents > 500_000),
        ("not reported within 14 days", 20, not 0 <= (claim.reported_on - claim.happened_on).days <= 14),
        ("two or more earlier claims", 15, claim.earlier_claims >= 2),
        ("no receipts", 10, not claim.has_receipts),
    ]
    return {signal: points for signal, points, holds in rules if holds}


def is_suspect(claim: Claim) -> bool:
    return sum(signals(claim).values()) >= THRESHOLD


@tools.read(timeout=30)
def screen_claims(claim: str | None = None) -> Screened:
    """Sort the ids of the claims that are not yet settled, or of just one, into clear and suspect."""
    with books() as db:
        if claim is not None:
            refuse_if_settled(db, claim)
        settled = {row["claim"] for row in db.execute("SELECT claim FROM settlements")}
    claims = read_claims().values() if claim is None else [read_claim(claim)]
    waiting = [one for one in claims if one.id not in settled]
    return Screened(
        clear=[one.id for one in waiting if not is_suspect(one)],
        suspect=[one.id for one in waiting if is_suspect(one)],
    )


@tools.read
def gather_dossier(claim: str) -> Dossier:
    """Give a claim with its score, and the three most similar past cases with their findings."""
    found = read_claim(claim)
    search = tools.get("search_knowledge")
    assert search
    hits = search(query=found.story, limit=3)
    return Dossier(
        claim=found,
        score=sum(signals(found).values()),
        signals=list(signals(found)),
        similar=[
            Case(id=hit.id, story=hit.record.get("story", hit.text), finding=hit.record.get("finding", ""))
            for hit in hits
        ],
    )


# The gate scores the claim itself, so no plan and no opinion can take a suspect one past the reviewer.
REVIEW = Approval(
    roles=["reviewer"], when=lambda args: args["decision"] != "pay" or is_suspect(read_claim(args["claim"]))
)


@tools.write(idempotent=True, retry=Retry(attempts=5), approval=REVIEW)
def settle_claim(
    ctx: Context, claim: str, decision: Decision = "pay", second_opinion: str = ""
) -> Settlement:
    """Pay a claim in full to its own account, or decline it. This cannot be undone.

    A reviewer decides on every suspect claim and every refusal, and is shown the second opinion.
    """
    seen: Claim = ctx.prepared.claim
    paid = seen.cents if decision == "pay" else 0
    settlement = Settlement(claim=claim, decision=decision, account=seen.account, cents=paid)
    with books() as db:
        db.execute("BEGIN IMMEDIATE")
        # The key comes first: a repeat of a payout that landed must succeed, whatever has changed since.
        if db.execute("SELECT 1 FROM settlements WHERE key = ?", [ctx.idempotency_key]).fetchone():
            return settlement
        # The key stops repeats of this call. Another run has another key, so the claim is unique too.
        refuse_if_settled(db, claim)
        if read_claim(claim) != seen:
            raise ToolError(
                f"The claim {claim} has changed since it was looked at. Review it again.", "CONFLICT"
            )
        db.execute(
            "INSERT INTO settlements VALUES (:claim, :key, :decision, :account, :cents)",
            {"key": ctx.idempotency_key, **dict(settlement)},
        )
    return settlement


@settle_claim.prepare
def preview(ctx: Context) -> Dossier:
    with books() as db:
        refuse_if_settled(db, ctx.args["claim"])
    return gather_dossier(ctx.args["claim"])


def refuse_if_settled(db: sqlite3.Connection, claim: str) -> None:
    if row := db.execute("SELECT decision FROM settlements WHERE claim = ?", [claim]).fetchone():
        raise ToolError(f"The claim {claim} is already settled ({row['decision']}).", "ALREADY_SETTLED")


@contextmanager
def books() -> Iterator[sqlite3.Connection]:
    """One transaction on the table that stands in for the bank."""
    (HERE / "data").mkdir(exist_ok=True)
    with closing(sqlite3.connect(HERE / "data" / "settlements.db", timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute(
            "CREATE TABLE IF NOT EXISTS settlements "
            "(claim TEXT PRIMARY KEY, key TEXT UNIQUE, decision TEXT, account TEXT, cents INTEGER)"
        )
        yield db


def read_claim(claim: str) -> Claim:
    if found := read_claims().get(claim):
        return found
    raise ToolError(f"No claim has the id {claim!r}.", "NOT_FOUND")


def read_claims() -> dict[str, Claim]:
    path = HERE / Path(os.environ.get("CLAIMS_FILE") or "claims.jsonl").expanduser()
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise ToolError(
            f"Cannot read {path} ({error}). Set CLAIMS_FILE to UTF-8 JSON Lines.", "BAD_DATA"
        ) from None
    claims: dict[str, Claim] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            claim = Claim.model_validate_json(line)
        except ValidationError as error:
            faults = "; ".join(" ".join([*map(str, one["loc"]), one["msg"]]) for one in error.errors())
            raise ToolError(f"{path.name}, line {number}: {faults}. Fix that line.", "BAD_DATA") from None
        if claims.setdefault(claim.id, claim) != claim:
            raise ToolError(f"{path.name}, line {number}: another claim has the id {claim.id}.", "BAD_DATA")
    return claims
