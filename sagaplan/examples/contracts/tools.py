"""Review a contract clause by clause, write an opinion that quotes it, and file that after approval."""

import os
import re
import tomllib
import uuid
from datetime import date
from pathlib import Path

from checklist import CHECKS, CheckId, Concern, Finding, apply_rules, is_about, verbatim
from clauses import Clause, Contract, Kind, Party, fold, parties_of, to_contract
from documents import language_of, read_document
from opinion import Credit, Draft, Judged, Precedent, Precedents, Review
from pydantic import BaseModel, TypeAdapter
from wording import Language

from sagaplan import Approval, Breaker, Context, File, Retry, Toolbox, ToolError
from sagaplan.connectors.knowledge import KnowledgeConfig, knowledge_tools

HERE = Path(__file__).resolve().parent
DATA = HERE / "data"
PAST = os.environ.get("CONTRACTS_PAST") or "past.jsonl"

tools = Toolbox("contracts").include(
    knowledge_tools(KnowledgeConfig(paths=[PAST], collection="contracts"), root=HERE)
)


class Rating(BaseModel, extra="forbid"):
    rating: str
    remark: str = ""


class Opinion(BaseModel):
    contract: str
    summary: list[str]
    file: File


@tools.read(timeout=120)
def read_contract(file: str, kind: Kind | None = None, encoding: str | None = None) -> Contract:
    """Read a PDF, Word, Markdown or text file as clauses, and tell its kind unless one is given."""
    folder = (HERE / Path(os.environ.get("CONTRACTS_FOLDER") or ".").expanduser()).resolve()
    path = (folder / Path(file).expanduser()).resolve()
    # The name comes from a goal or a model, neither of which should reach the worker's other files.
    if not path.is_relative_to(folder):
        raise ToolError(
            f"{file} is outside {folder}. Copy it there, or set CONTRACTS_FOLDER to its folder.", "BAD_FILE"
        )
    return to_contract(path.name, read_document(path, encoding), kind)


@tools.read
def find_parties(contract: Contract) -> list[Party]:
    """Give the parties that a purchase or service contract names on its first page."""
    return parties_of(contract)


@tools.read(timeout=10)
def look_up_credit(party: Party) -> Credit:
    """Give a party's credit rating, which is null if the register does not have its exact name."""
    try:
        text = (HERE / "credit.toml").read_text(encoding="utf-8-sig")
        register = TypeAdapter(dict[str, Rating]).validate_python(tomllib.loads(text))
    except (OSError, ValueError) as error:
        raise ToolError(f"Cannot read credit.toml ({error}). Correct that file.", "BAD_DATA") from None
    wanted = re.sub(r"\W", "", fold(party.name))
    found = [entry for name, entry in register.items() if re.sub(r"\W", "", fold(name)) == wanted]
    if len(found) > 1:
        raise ToolError(f"credit.toml lists {party.name} more than once. Keep one entry.", "BAD_DATA")
    return Credit(**dict(party), **(dict(found[0]) if found else {}))


@tools.read
def get_checklist(checks: list[CheckId]) -> dict[str, str]:
    """Give the question that each of these checks asks of a clause."""
    return {check: CHECKS[check].question for check in checks}


@tools.read
def judge_clause(
    clause: Clause, checks: list[CheckId], language: Language, concerns: list[Concern] | None = None
) -> Judged:
    """Flag a clause by the rules, and add a model's concerns, each of which must quote it verbatim."""
    # The rules run whatever the model said, so a contract that talks the model round is still flagged.
    findings = apply_rules(clause, checks, language)
    for one in concerns or []:
        findings.append(Finding(check=one.check, quote=quoted(one, clause), concern=one.concern, by="model"))
    return Judged(clause=clause.index, by_model=concerns is not None, findings=findings)


def quoted(concern: Concern, clause: Clause | None) -> str:
    if clause and (quote := verbatim(concern.quote, clause)):
        return quote
    raise ToolError(
        "A finding quotes words that are not in its clause. Read the clause yourself.", "MISQUOTED"
    )


@tools.read
def recall_past_contracts(check: CheckId, quote: str) -> Precedents:
    """Give what the last search for this check found, without searching."""
    try:
        return Precedents.model_validate_json(cache_file(check, quote).read_bytes())
    except (OSError, ValueError):
        raise ToolError(f"No search for {check} is cached. Try again later.", "NOT_CACHED") from None


@tools.read(
    timeout=20,
    retry=Retry(attempts=3),
    breaker=Breaker(failures=5, reset=60),
    fallback="recall_past_contracts",
)
def search_past_contracts(check: CheckId, quote: str) -> Precedents:
    """Find the two clauses of past contracts that are most like a quote, and what became of them."""
    search = tools.get("search_knowledge")
    assert search
    hits = search(query=f"{CHECKS[check].name[language_of(quote)]} {quote}", limit=20)
    # The index skips a file that it cannot read, and that must not pass for "nothing similar".
    if not hits and not search(query="agreement contract party shall pay 合同 甲方 乙方", limit=1):
        raise ToolError(f"No contract in {PAST} is indexed. See why with: sagaplan knowledge add {PAST}")
    found = [
        Precedent(id=hit.id, text=text, outcome=str(hit.record.get("outcome") or ""))
        for hit in hits
        if is_about(check, text := str(hit.record.get("clause") or hit.text))
    ]
    cached = Precedents(check=check, found=found[:2], cached_on=date.today())
    save(cache_file(check, quote), cached.model_dump_json().encode())
    return Precedents(check=check, found=cached.found)


def cache_file(check: CheckId, quote: str) -> Path:
    return DATA / "cache" / f"{check}-{language_of(quote)}.json"


@tools.read
def write_opinion(
    contract: Contract, review: Review, precedents: list[Precedents], credit: list[Credit] | None = None
) -> Opinion:
    """Write the opinion in the contract's language. It names each clause that the review lacks."""
    # A plan may give findings that never went through `judge_clause`.
    clauses = {clause.index: clause for clause in contract.clauses}
    for judged in review.judged:
        for finding in judged.findings:
            quoted(finding, clauses.get(judged.clause))
    draft = Draft(contract, review, credit, precedents)
    return Opinion(contract=contract.file, summary=draft.summary(), file=File("opinion.md", draft.markdown()))


@tools.write(idempotent=True, approval=Approval(roles=["counsel"]))
def file_opinion(ctx: Context, opinion: Opinion) -> str:
    """File an opinion once counsel has approved it, and give its path."""
    save(filed_path(ctx), opinion.file.read())
    return filed_path(ctx).relative_to(HERE).as_posix()


@file_opinion.compensate
def withdraw_opinion(ctx: Context) -> None:
    filed_path(ctx).unlink(missing_ok=True)


def filed_path(ctx: Context) -> Path:
    """The key makes a retry write the same file, and keeps a second review from replacing the first."""
    stem = re.sub(r"\W+", "-", Path(ctx.args["opinion"]["contract"]).stem)[:50]
    return DATA / "opinions" / f"{stem}-{ctx.idempotency_key[:12]}.md"


@tools.write(idempotent=True, approval=False, requires=["file_opinion"])
def tell_requester(ctx: Context, filed: str) -> str:
    """Tell whoever asked for the review where the opinion is filed. This cannot be undone."""
    message = f"To {ctx.actor.name}: the opinion is filed as {filed}."
    save(DATA / "outbox" / f"{ctx.idempotency_key[:12]}.txt", message.encode())
    return message


def save(path: Path, data: bytes) -> None:
    """Write a file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = DATA / f".{uuid.uuid4().hex}"
    partial.write_bytes(data)
    partial.replace(path)
