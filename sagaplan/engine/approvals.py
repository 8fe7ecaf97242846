"""Requests to people, and their decisions: approvals of calls and of plans, and questions."""

from sagaplan.engine import edits, events, ids, machine
from sagaplan.engine.commands import Outcome, Prepared
from sagaplan.engine.decisions import (
    Closure,
    Decision,
    Request,
    SignalResult,
    is_among,
    objection,
    refusal,
)
from sagaplan.engine.legacy import Rule
from sagaplan.engine.machine import NodeStatus, Trigger
from sagaplan.engine.nodes import ask, for_each, outcomes, tool
from sagaplan.engine.nodes.state import Node, Question, ToolCall
from sagaplan.engine.state import RunState
from sagaplan.engine.values import Failure, Named, Value
from sagaplan.plan.durations import format_duration
from sagaplan.plan.policy import ApprovalPolicy


def take_final_arguments(node: Node, outcome: Prepared) -> None:
    node.args, node.args_digest, node.named = outcome.value, outcome.digest, outcome.named
    if isinstance(node.detail, ToolCall):
        call = node.detail
        call.prepared, call.given, call.defaults = outcome.prepared, outcome.given, outcome.defaults


def _gate_of(run: RunState, node: Node) -> ApprovalPolicy:
    if isinstance(node.detail, Question):
        return ask.who_may_answer(run, node)
    return ((policy := run.policy_of(node)) and policy.gate) or ApprovalPolicy()


def _barred(run: RunState, gate: ApprovalPolicy) -> tuple[str, ...]:
    return run.options.requesters if gate.not_requester else ()


def _nobody_to_ask(run: RunState, node: Node, named: Named | None) -> Failure | None:
    """With too few people a request would wait for ever, and with no names it would be open to all."""
    if named is None or (named.by is None and named.fault is None):
        return None
    gate, fault = _gate_of(run, node), named.fault
    free = [name for name in named.by or () if not is_among(name, _barred(run, gate))]
    if not fault and len(free) < gate.quorum:
        barred = " Whoever asked for the run does not count." if free != named.by else ""
        fault = f"It needs {gate.quorum}, and is for {' and '.join(named.by or ())}.{barred}"
    return Failure.of("NO_APPROVER", f"Too few people could decide on this step. {fault}") if fault else None


def stage(run: RunState, node: Node) -> None:
    """Keep a node's request back until the other items of its step are prepared too."""
    if error := _nobody_to_ask(run, node, node.named):
        outcomes.fail(run, node, error)
        return
    machine.move(node, Trigger.STAGE)
    run.staged.setdefault(node.path.step_id, []).append(node.id)


def open_staged(run: RunState) -> None:
    for step in [step for step in run.staged if _all_prepared(run, step)]:
        nodes = map(run.nodes.get, run.staged.pop(step))
        staged = [node for node in nodes if node and node.status is NodeStatus.STAGED]
        for node in sorted(staged, key=lambda node: node.path.item or 0):
            _ask_about(run, node)


def _all_prepared(run: RunState, step: str) -> bool:
    moving = map(run.nodes.get, (*run.busy, *run.ready))
    return (step not in run.iterating or for_each.is_full(run, step)) and not any(
        node and node.path.step_id == step and node.status in (NodeStatus.BINDING, NodeStatus.PREPARING)
        for node in moving
    )


def _ask_about(run: RunState, node: Node, expires_at: float | None = None) -> Request:
    policy, is_question = run.policy_of(node), isinstance(node.detail, Question)
    gate = _gate_of(run, node)
    node.requests_made += 1
    request = Request(
        id=ids.request_id(run.salt, node.path, node.args_digest, node.requests_made),
        step=node.id,
        kind="question" if is_question else "approval",
        gate=gate,
        expires_at=expires_at or (run.now + gate.expires if gate.expires else None),
        by=tuple(node.named.by or ()) if node.named else (),
        barred=_barred(run, gate),
    )
    machine.move(node, Trigger.ASK)
    node.request = request.id
    _open(
        run,
        request,
        node.args,
        tool=node.tool,
        prepared=node.call.prepared if policy else None,
        reversible=policy.undo is not None if policy and policy.writes else None,
        defaults=node.call.defaults or None if policy else None,
    )
    return request


def ask_about_plan(run: RunState) -> None:
    assert run.accepted
    stored = run.accepted.stored
    run.review = ids.review_id(run.salt, stored.handle, run.revision)
    _open(run, Request(run.review, ids.PLAN, "plan", ApprovalPolicy()), stored)


def _open(
    run: RunState,
    request: Request,
    args: Value | None,
    *,
    tool: str | None = None,
    prepared: Value | None = None,
    reversible: bool | None = None,
    defaults: list[str] | None = None,
) -> None:
    run.requests[request.id] = request
    run.open_requests[request.id] = True
    if request.expires_at is not None:
        run.set_alarm(request.expires_at, "expire", request.id)
    run.emit(
        events.RequestOpened(
            type="answer_requested" if request.kind == "question" else "approval_requested",
            step=request.step,
            tool=tool,
            request=request.id,
            kind=request.kind,
            quorum=request.gate.quorum,
            roles=list(request.gate.roles),
            expires_at=request.expires_at,
            args=args,
            prepared=prepared,
            reversible=reversible,
            defaults=defaults,
            by=list(request.by) or None,
            barred=list(request.barred) or None,
        )
    )


def close(run: RunState, request: Request, closure: Closure, decision: Decision | None = None) -> None:
    request.closed, request.closed_by = closure, decision.content if decision else None
    del run.open_requests[request.id]
    if request.kind == "plan":
        run.review = None
    else:
        node = run.nodes[request.step]
        node.request = None
        if closure != "edited" and run.follows(Rule.EDITS_FOLLOW_ARGUMENTS):
            edits.settle(run.step_of(node), node, approved=closure == "approved")
    run.emit(
        events.RequestClosed(
            step=request.step,
            request=request.id,
            kind=request.kind,
            closure=closure,
            content=request.closed_by,
        )
    )


def expire(run: RunState, request: Request) -> None:
    # A decision that came in time and is still being checked is heard first.
    if request.closed or (node := run.nodes[request.step]).decisions:
        return
    close(run, request, "expired")
    waited = format_duration(request.gate.expires or 0)
    outcomes.fail(run, node, Failure.of("APPROVAL_EXPIRED", f"Nobody decided within {waited}."))


def decide(run: RunState, request_id: str, decision: Decision) -> Request | None:
    """Apply a decision. Returns the request if the decision closed it at once."""
    request = run.requests.get(request_id)
    node = run.nodes.get(request.step) if request and request.kind != "plan" and not request.closed else None
    if node and node.decisions:
        node.decisions.append(_for_later(run, decision, request_id))
        return None
    ignored = objection(request, decision, run.options.actor.name, run.now)
    if not ignored and decision.verdict in ("approve", "edit") and decision.args and not (node and node.tool):
        ignored = refusal(
            "MALFORMED_DECISION", "Only a tool's arguments can be edited. Reject it with a reason."
        )
    if ignored:
        _record(run, request_id, decision, ignored)
        return None
    assert request
    if decision.verdict == "reject":
        _reject(run, request, node, decision)
    elif node and (decision.args or decision.verdict == "answer"):
        node.decisions.append(_for_later(run, decision, request_id))
        is_answer = decision.verdict == "answer"
        run.send(ask.validation(node, decision) if is_answer else tool.preparation(run, node, decision.args))
    else:
        _vote(run, request, decision)
    return request if request.closed else None


def _for_later(run: RunState, decision: Decision, request_id: str) -> Decision:
    """A copy that names one request, and that is judged by the time at which it came."""
    return decision.model_copy(update={"request": request_id, "at": min(decision.at or run.now, run.now)})


def _reject(run: RunState, request: Request, node: Node | None, decision: Decision) -> None:
    _record(
        run, request.id, decision, SignalResult(outcome="accepted", message=f"Rejected {request.step!r}.")
    )
    close(run, request, "rejected", decision)
    if node:
        outcomes.fail(run, node, rejection(decision))


def rejection(decision: Decision) -> Failure:
    said = f": {decision.reason}" if decision.reason else "."
    return Failure.of("REJECTED", f"Rejected by {decision.by}{said}", {"by": decision.by})


def _vote(run: RunState, request: Request, decision: Decision, *, sent_for: str | None = None) -> None:
    if decision.verdict == "edit":
        # It casts no vote, so that the editor too sees the new preview before approving.
        edited = SignalResult(outcome="accepted", message=f"Edited {request.step!r}. It waits for approval.")
        same = SignalResult(outcome="repeat", message=f"{request.step!r} has these arguments already.")
        _record(run, sent_for or request.id, decision, edited if sent_for else same, counted_for=request)
        return
    # An edit can hand the request on to other people, and then the editor has no vote on it.
    has_vote = not request.deciders.obstacle(decision.by, decision.roles or [], run.options.actor.name)
    if has_vote and not is_among(decision.by, request.votes):
        request.votes.append(decision.by)
    short = request.gate.quorum - len(request.votes)
    result = SignalResult(outcome="accepted", message=f"Approved {request.step!r}.")
    if not has_vote:
        message = f"Edit made; {request.step!r} is now for {' or '.join(request.by)} to decide."
        result = SignalResult(outcome="counted", message=message)
    elif short > 0:
        result = SignalResult(
            outcome="counted", message=f"Vote counted; {request.step!r} needs {short} more."
        )
    _record(run, sent_for or request.id, decision, result, counted_for=request)
    if short <= 0:
        close(run, request, "approved", decision)
        if request.kind != "plan":
            run.queue(run.nodes[request.step], Trigger.RUN)


def on_decision_checked(run: RunState, node: Node, outcome: Outcome) -> None:
    """Go on with an edit or an answer that an activity has validated."""
    (decision, *waiting), node.decisions = node.decisions, []
    request = run.requests[decision.requests[0]]
    if outcome.status == "again":
        waiting.insert(0, decision)
    elif request.closed:
        waiting.insert(0, decision)
        outcomes.skip(run, node, node.withdrawn or "Withdrawn.")
    elif outcome.status != "done":
        _record(run, request.id, decision, refusal(outcome.failure.code, outcome.failure.message))
    elif not isinstance(outcome, Prepared):
        _record(run, request.id, decision, SignalResult(outcome="accepted", message=f"Answered {node.id!r}."))
        close(run, request, "answered", decision)
        outcomes.succeed(run, node, outcome.value)
    elif outcome.digest == node.args_digest:
        _vote(run, request, decision)
    elif error := _nobody_to_ask(run, node, outcome.named):
        _record(run, request.id, decision, refusal(error.code, error.message))
    else:
        close(run, request, "edited", decision)
        take_final_arguments(node, outcome)
        node.call.edits = (node.call.edits or {}) | (decision.args or {})
        _vote(run, _ask_about(run, node, request.expires_at), decision, sent_for=request.id)
    for later in waiting:
        decide(run, later.requests[0], later)
    if request.expires_at is not None and request.expires_at <= run.now:
        expire(run, request)


def _record(
    run: RunState,
    request_id: str,
    decision: Decision,
    result: SignalResult,
    counted_for: Request | None = None,
) -> None:
    request = run.requests.get(request_id)
    run.emit(
        events.DecisionReceived(
            step=request.step if request else None,
            request=request_id,
            **decision.model_dump(include={"id", "verdict", "by", "reason", "args", "value"}),
            roles=[role for role in request.gate.roles if role in (decision.roles or ())] if request else [],
            **result.model_dump(),
            counted_for=counted_for.id if counted_for else None,
            votes=counted_for.votes if counted_for else None,
        )
    )
