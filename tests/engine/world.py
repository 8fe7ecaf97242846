"""Stands in for the workflow, the store and the tools, so that the engine runs with no I/O."""

from sagaplan.engine import saved_state
from sagaplan.engine.accepted import AcceptedPlan
from sagaplan.engine.commands import (
    Evaluate,
    Evaluated,
    Invoke,
    Outcome,
    PlannerResult,
    Prepare,
    Prepared,
    PrepareRequest,
)
from sagaplan.engine.core import Engine
from sagaplan.engine.decisions import Decision, Resolution
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.checked import CheckedPlan
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ApprovalPolicy, CompensationPolicy, Policy

UNDO = CompensationPolicy(name="undo")
POLICIES = {
    "read": Policy(),
    "backup": Policy(),
    "flaky": Policy(fallback="backup"),
    "write": Policy(effect="write", undo=UNDO),
    "send": Policy(effect="write"),
    "gated": Policy(effect="write", undo=UNDO, gate=ApprovalPolicy()),
    "expiring": Policy(effect="write", gate=ApprovalPolicy(expires=30)),
    "two_keys": Policy(effect="write", undo=UNDO, gate=ApprovalPolicy(quorum=2)),
    "for_finance": Policy(effect="write", undo=UNDO, gate=ApprovalPolicy(roles=("finance",))),
    "for_requester": Policy(effect="write", undo=UNDO, gate=ApprovalPolicy(roles=("requester",))),
    "after_read": Policy(requires=(("read",),)),
}
BOOM = Failure(code="TOOL_FAILED", message="boom")


def accepted(steps, source="given", **plan):
    plan = Plan.model_validate({"steps": steps, **plan})
    stored = Value(handle=digest(plan.document()))
    ready = AcceptedPlan(plan=plan, stored=stored, policies=POLICIES, inputs=Value(data={}), source=source)
    return PlannerResult(action="replan", accepted=ready)


class World:
    """It knows the run only by its commands and events, as the workflow and the store do.

    With `eager`, only tool calls and the planner wait to be answered; the rest is answered at once.
    """

    def __init__(self, steps, *, options=None, source="given", eager=True, **plan):
        self.now, self.eager = 0.0, eager
        self.engine = Engine.begin("salt", options or RunOptions(), given=source == "given", began=0, now=0)
        self.outstanding, self.stopped, self.events, self.results, self.commands = {}, set(), [], {}, []
        self.status, self.error, self.result = "queued", None, None
        self.requests, self.open_requests, self.attention = {}, {}, []
        self.settle()
        self.answer("", accepted(steps, source, **plan))

    def settle(self):
        while True:
            self.engine.advance()
            for event in self.engine.take_events():
                self.hear(event)
            for command in self.engine.take_commands(1000):
                assert command.call not in self.outstanding
                self.outstanding[command.call] = command
                self.took(command)
            self.stopped |= set(self.engine.take_stops())
            plain = [
                one
                for one in self.outstanding.values()
                if isinstance(one, Evaluate | Prepare | PrepareRequest)
            ]
            if not (plain and self.eager):
                return
            self.engine.answer(self.outstanding.pop(plain[0].call), self.usual(plain[0]))

    def hear(self, event):
        self.events.append(event)
        data = event.data
        if event.type == "step_done":
            self.results[event.step] = event.values["result"].data
        elif event.type in ("run_status", "run_ended"):
            self.status, self.error = data["status"], data.get("error")
            self.result = event.values.get("result", Value()).data
        elif event.type.endswith("_requested"):
            self.requests[data["request"]] = self.open_requests[data["request"]] = event
        elif event.type == "request_closed":
            del self.open_requests[data["request"]]
        elif event.type == "attention_needed":
            self.attention.append(event.step)
        elif event.type == "attention_withdrawn" or (event.type, data.get("outcome")) == (
            "resolution",
            "accepted",
        ):
            self.attention = [call for call in self.attention if call != event.step]

    def took(self, command):
        self.commands.append(command)

    def usual(self, command):
        if isinstance(command, Evaluate) and command.part == "gather":
            names = [f"{command.call}[{index}]" for index in range(command.count)]
            return Evaluated(value=Value(data=[self.results[name] for name in names if name in self.results]))
        if isinstance(command, Evaluate):
            environment = Environment({}, {name: self.results[call] for name, call in command.reads.items()})
            return evaluate(
                command,
                self.plan,
                environment,
                open_value=lambda v: v.data,
                pack_value=lambda d: Value(data=d),
            )
        if isinstance(command, Prepare):
            args = command.args.data | (command.edits or {})
            return Prepared(
                value=Value(data=args), digest=digest(args), gated=command.policy.gate is not None
            )
        if isinstance(command, PrepareRequest):
            return Prepared(value=command.args, digest="posed", gated="question" in command.args.data)
        if isinstance(command, Invoke):
            return Outcome(value=command.args, attempts=1)
        given = {"vet": lambda: Value(data=command.given), "settle": lambda: command.result}
        return command.answer(value=given.get(command.kind, lambda: None)())

    def answer(self, call, outcome=None):
        command = self.outstanding.pop(call)
        self.stopped.discard(call)
        if getattr(outcome, "accepted", None):
            self.plan = CheckedPlan(outcome.accepted.plan)
        self.engine.answer(command, outcome or self.usual(command))
        self.settle()

    def finish(self, *calls):
        for call in calls:
            self.answer(call)

    def give(self, call, result):
        self.answer(call, Outcome(value=Value(data=result), attempts=1))

    def fail(self, call, status="failed"):
        self.answer(call, self.outstanding[call].answer(status=status, error=BOOM, attempts=1))

    def finish_all(self):
        while self.outstanding:
            self.answer(next(iter(self.outstanding)))

    def pass_time(self, seconds):
        self.now += seconds
        self.engine.set_clock(self.now)
        self.settle()

    def request(self, step):
        return [request for request, event in self.requests.items() if event.step == step][-1]

    def decide(self, step, verdict="approve", by="ana", request=None, **more):
        self.engine.decide(Decision(request=request or self.request(step), verdict=verdict, by=by, **more))
        self.settle()

    def resolve(self, step, action, **more):
        self.engine.resolve(Resolution(step=step, action=action, by="ana", **more))
        self.settle()

    def cancel(self):
        self.engine.cancel("Cancelled.")
        self.settle()

    def carry_over(self):
        self.engine = Engine(saved_state.load(saved_state.dump(self.engine.run)))

    @property
    def running(self):
        return list(self.outstanding)

    def told(self, kind):
        return [event.step for event in self.events if event.type == kind]

    def outcomes(self, kind="decision"):
        return [
            event.data.get("code") or event.data["outcome"] for event in self.events if event.type == kind
        ]

    @property
    def ending(self):
        return self.status, self.error and self.error["code"]


def step(name, tool="read", **more):
    return {"id": name, "tool": tool, **more}
