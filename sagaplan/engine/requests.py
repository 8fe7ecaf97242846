"""Requests to people: approvals of calls and of plans, and questions."""

from sagaplan.engine import endings
from sagaplan.engine.commands import Outcome, Prepare, Prepared, ValidateAnswer
from sagaplan.engine.decisions import (
    Closure,
    Decision,
    Request,
    SignalResult,
    objection,
    refusal,
    same_person,
)
from sagaplan.engine.state import Call, RunState, Stage
from sagaplan.engine.values import Failure
from sagaplan.plan.durations import format_duration
from sagaplan.plan.jsondata import digest
from sagaplan.plan.policy import ApprovalPolicy

PLAN = "plan"
"""The step under which a whole plan waits for review."""


def ask_about_call(run: RunState, call: Call, *, expires_at: float | None = None) -> Request:
    step, policy = run.step_of(call), run.policy_of(call)
    question = step.kind == "ask" and call.tool is None
    gate = (
        ApprovalPolicy(roles=tuple(step.roles), expires=step.timeout) if question else policy and policy.gate
    )
    gate = gate or ApprovalPolicy()
    call.asked += 1
    request = Request(
        id=digest([run.salt, call.id, call.digest, call.asked])[:16],
        step=call.id,
        kind="question" if question else "approval",
        gate=gate,
        expires_at=expires_at or (run.now + gate.expires if gate.expires else None),
    )
    call.stage, call.request = Stage.PERSON, request.id
    reversible = policy.undo is not None if policy and policy.writes else None
    _open(run, request, call, args=call.args, prepared=call.prepared, reversible=reversible)
    return request


def ask_about_plan(run: RunState) -> None:
    assert run.accepted
    stored = run.accepted.stored
    request = Request(digest([run.salt, stored.handle, run.revision])[:16], PLAN, "plan", ApprovalPolicy())
    run.review = request.id
    _open(run, request, PLAN, args=stored)


def _open(run: RunState, request: Request, about: Call | str, **shown: object) -> None:
    run.requests[request.id] = request
    run.open_requests[request.id] = True
    if request.expires_at is not None:
        run.alarm(request.expires_at, "expire", request.id)
    run.tell(
        "answer_requested" if request.kind == "question" else "approval_requested",
        about,
        request=request.id,
        kind=request.kind,
        quorum=request.gate.quorum,
        roles=list(request.gate.roles),
        expires_at=request.expires_at,
        **shown,
    )


def close(run: RunState, request: Request, closure: Closure, decision: Decision | None = None) -> None:
    request.closed, request.closed_by = closure, decision.content if decision else None
    del run.open_requests[request.id]
    if request.kind == "plan":
        run.review = None
    else:
        run.calls[request.step].request = None
    said = {"kind": request.kind, "closure": closure, "content": request.closed_by}
    run.tell("request_closed", request.step, request=request.id, **said)


def expire(run: RunState, request: Request) -> None:
    # A decision that came in time and is still being checked gets its say first.
    if request.closed or (call := run.calls[request.step]).decisions:
        return
    close(run, request, "expired")
    waited = format_duration(request.gate.expires or 0)
    endings.fail(run, call, Failure.of("APPROVAL_EXPIRED", f"Nobody decided within {waited}."))


def decide(run: RunState, request_id: str, decision: Decision) -> Request | None:
    """Apply a decision. Returns the request if the decision closed it at once."""
    request = run.requests.get(request_id)
    call = run.calls.get(request.step) if request and request.kind != "plan" and not request.closed else None
    if call and call.decisions:
        call.decisions.append(_pinned(run, decision, request_id))
        return None
    finding = objection(request, decision, run.options.actor.name, run.now)
    if not finding and decision.verdict == "approve" and decision.args and not (call and call.tool):
        finding = refusal(
            "MALFORMED_DECISION", "Only a tool's arguments can be edited. Reject it with a reason."
        )
    if finding or request is None:
        record(run, request_id, decision, finding)
    elif decision.verdict == "reject":
        _reject(run, request, call, decision)
    elif call and (decision.args or decision.verdict == "answer"):
        _check(run, call, _pinned(run, decision, request_id))
    else:
        _vote(run, request, decision)
    return request if request and request.closed and not finding else None


def _pinned(run: RunState, decision: Decision, request_id: str) -> Decision:
    return decision.model_copy(update={"request": request_id, "at": min(decision.at or run.now, run.now)})


def _reject(run: RunState, request: Request, call: Call | None, decision: Decision) -> None:
    record(run, request.id, decision, SignalResult(outcome="accepted", message=f"Rejected {request.step!r}."))
    close(run, request, "rejected", decision)
    if call:
        endings.fail(run, call, rejection(decision))


def rejection(decision: Decision) -> Failure:
    said = f": {decision.reason}" if decision.reason else "."
    return Failure.of("REJECTED", f"Rejected by {decision.by}{said}", {"by": decision.by})


def _vote(run: RunState, request: Request, decision: Decision, *, sent_for: str | None = None) -> None:
    if not any(same_person(decision.by, voter) for voter in request.votes):
        request.votes.append(decision.by)
    short = request.gate.quorum - len(request.votes)
    finding = SignalResult(outcome="accepted", message=f"Approved {request.step!r}.")
    if short > 0:
        finding = SignalResult(
            outcome="counted", message=f"Vote counted; {request.step!r} needs {short} more."
        )
    record(run, sent_for or request.id, decision, finding, counted_for=request.id, votes=list(request.votes))
    if short <= 0:
        close(run, request, "approved", decision)
        if request.kind != "plan":
            run.queue(run.calls[request.step], Stage.RUN)


def _check(run: RunState, call: Call, decision: Decision) -> None:
    assert call.args
    call.decisions.append(decision)
    if decision.verdict == "answer":
        run.send(ValidateAnswer(call=call.id, question=call.args, given=decision.value))
    else:
        run.send(prepare_command(run, call, decision.args))


def prepare_command(run: RunState, call: Call, edits: dict[str, object] | None) -> Prepare:
    policy = run.policy_of(call)
    assert call.tool and call.args and policy
    return Prepare(
        call=call.id,
        tool=call.tool,
        policy=policy,
        key=run.key_of(call),
        attempt_policy=policy.attempt_policy,
        args=call.args,
        edits=edits,
    )


def checked(run: RunState, call: Call, outcome: Outcome) -> None:
    """Go on with an edit or an answer that an activity has looked at."""
    (decision, *waiting), call.decisions = call.decisions, []
    request = run.requests[decision.requests[0]]
    if outcome.status == "again":
        waiting.insert(0, decision)
    elif request.closed:
        waiting.insert(0, decision)
        endings.skip(run, call, call.withdrawn or "Withdrawn.")
    elif outcome.status != "done":
        record(run, request.id, decision, refusal(outcome.failure.code, outcome.failure.message))
    elif not isinstance(outcome, Prepared):
        record(run, request.id, decision, SignalResult(outcome="accepted", message=f"Answered {call.id!r}."))
        close(run, request, "answered", decision)
        endings.succeed(run, call, outcome.value)
    elif outcome.digest == call.digest:
        _vote(run, request, decision)
    else:
        close(run, request, "edited", decision)
        call.args, call.prepared, call.digest = outcome.value, outcome.prepared, outcome.digest
        call.edits = (call.edits or {}) | (decision.args or {})
        _vote(run, ask_about_call(run, call, expires_at=request.expires_at), decision, sent_for=request.id)
    for later in waiting:
        decide(run, later.requests[0], later)
    if request.expires_at is not None and request.expires_at <= run.now:
        expire(run, request)


def record(
    run: RunState, request_id: str, decision: Decision, finding: SignalResult | None, **more: object
) -> None:
    assert finding
    request = run.requests.get(request_id)
    run.tell(
        "decision",
        request.step if request else None,
        request=request_id,
        **decision.model_dump(include={"id", "verdict", "by", "reason", "args", "value"}),
        roles=[role for role in request.gate.roles if role in (decision.roles or ())] if request else [],
        **finding.model_dump(),
        **more,
    )
