"""What people send to a run, and whether it counts. Once a run is over, the client applies these rules."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator

from sagaplan.plan.jsondata import digest
from sagaplan.plan.policy import REQUESTER, ApprovalPolicy

SIGNAL_BYTES = 256 << 10
REQUESTS_A_SIGNAL = 200

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
RequestKind = Literal["approval", "question", "plan"]
Closure = Literal["approved", "rejected", "answered", "edited", "expired", "withdrawn"]
Action = Literal["retry", "done", "fail", "abandon"]
Verdict = Literal["approve", "reject", "answer", "edit"]
SignalOutcome = Literal["accepted", "counted", "repeat", "refused", "queued"]


class _Signal(BaseModel, frozen=True, extra="forbid"):
    by: Name
    reason: str | None = Field(None, max_length=2000)
    id: Name | None = None
    """Chosen by the sender, to find the outcome in the event log."""


class Decision(_Signal, frozen=True):
    request: Name | Annotated[list[Name], Field(min_length=1, max_length=REQUESTS_A_SIGNAL)]
    verdict: Verdict
    roles: list[Name] | None = Field(None, max_length=100)
    args: dict[str, Any] | None = None
    value: Any = None
    at: float | None = None
    """When it was sent. Without it, an expiry is judged by when a worker reads it."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if isinstance(self.request, list) and (
            self.args or self.value is not None or self.verdict == "answer"
        ):
            raise ValueError("an edit or an answer is for one request")
        if self.verdict == "edit" and not self.args:
            raise ValueError("an edit needs the `args` that it changes")
        return self

    @property
    def requests(self) -> list[str]:
        return self.request if isinstance(self.request, list) else [self.request]

    @property
    def content(self) -> str:
        return digest([self.verdict, self.args or None, self.value])[:16]


class Resolution(_Signal, frozen=True):
    step: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    action: Action
    result: Any = None
    attention_id: Name | None = None
    """That of the step as the person saw it. If the step has been tried again since, it is refused."""


class Deciders(BaseModel, frozen=True):
    """Who may decide one request. A person must pass all three tests, and an empty one passes everybody."""

    roles: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    barred: tuple[str, ...] = ()

    def obstacle(self, name: str, roles: Collection[str], requester: str) -> str | None:
        """Why this person may not decide, as the end of a sentence about the request."""
        if is_among(name, self.barred):
            return f"must be decided by someone other than {name}, who asked for the run"
        if self.by and not is_among(name, self.by):
            return f"is for {' or '.join(self.by)}, so {name} cannot decide it"
        if not may_decide(self.roles, name, roles, requester):
            return f"needs the role {' or '.join(self.roles)}, which {name} does not have"
        return None


@dataclass
class Request:
    id: str
    step: str
    kind: RequestKind
    gate: ApprovalPolicy
    expires_at: float | None = None
    votes: list[str] = field(default_factory=list)
    closed: Closure | None = None
    closed_by: str | None = None
    """The content of the decision that closed it, to recognise a repeat."""
    by: tuple[str, ...] = ()
    barred: tuple[str, ...] = ()

    @property
    def deciders(self) -> Deciders:
        return Deciders(roles=self.gate.roles, by=self.by, barred=self.barred)


class SignalResult(BaseModel, frozen=True):
    outcome: SignalOutcome
    """`counted` is a vote short of the quorum. `queued` waits for a worker."""
    code: str | None = None
    message: str = ""


Finding = SignalResult
"""The name under which it was released."""


def refusal(code: str, message: str) -> SignalResult:
    return SignalResult(outcome="refused", code=code, message=message)


def result_needed(call: str) -> SignalResult:
    return refusal("RESULT_NEEDED", f"The plan reads the result of {call!r}, so give that result too.")


def stale_resolution(call: str) -> SignalResult:
    message = f"Step {call!r} has been tried again since you looked. See how it stands, and resolve it again."
    return refusal("STALE_REQUEST", message)


def person_key(name: str) -> str:
    """The form in which people's names are compared."""
    return name.strip().casefold()


def is_among(name: str, names: Iterable[str]) -> bool:
    return person_key(name) in map(person_key, names)


def may_decide(needed: Collection[str], by: str, roles: Collection[str], requester: str) -> bool:
    """Whether the person `by`, who has `roles`, has one of the `needed` roles, or none is needed."""
    # Nobody becomes the requester by claiming the role.
    held = {*roles} - {REQUESTER} | ({REQUESTER} if is_among(by, [requester]) else set())
    return not needed or any(role in held for role in needed)


def objection(request: Request | None, decision: Decision, requester: str, now: float) -> SignalResult | None:
    """Say why a decision changes nothing, or return None if it counts."""
    if request is None:
        return refusal("STALE_REQUEST", "The run has no such request. List the open ones: sagaplan approvals")
    about = f"The request for {request.step!r}"
    if obstacle := request.deciders.obstacle(decision.by, decision.roles or [], requester):
        return refusal("FORBIDDEN", f"{about} {obstacle}.")
    late = request.expires_at is not None and min(decision.at or now, now) > request.expires_at
    if request.closed == "expired" or (late and not request.closed):
        return refusal("APPROVAL_EXPIRED", f"{about} has expired. Once the run has ended, retry it.")
    if request.closed:
        return _after_closing(request, decision, about)
    if decision.verdict != "reject" and (decision.verdict == "answer") != (request.kind == "question"):
        wanted = "an answer" if request.kind == "question" else "an approval or a rejection"
        return refusal("MALFORMED_DECISION", f"{about} takes {wanted}.")
    if is_among(decision.by, request.votes) and decision.verdict == "approve" and not decision.args:
        return SignalResult(outcome="repeat", message=f"{about} already has the vote of {decision.by}.")
    return None


def _after_closing(request: Request, decision: Decision, about: str) -> SignalResult:
    plain = {"approved": "approve", "rejected": "reject"}.get(str(request.closed))
    if decision.content == request.closed_by or (decision.verdict == plain and not decision.args):
        return SignalResult(outcome="repeat", message=f"{about} was already {request.closed}.")
    if request.closed in ("edited", "withdrawn"):
        return refusal("STALE_REQUEST", f"{about} was {request.closed}. See what is open: sagaplan approvals")
    return refusal("CONFLICT", f"{about} was already {request.closed}, and that stands.")
