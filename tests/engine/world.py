"""Stands in for the workflow, the store and the tools, so that the engine runs with no I/O."""

from pydantic import TypeAdapter

from sagaplan.engine.commands import (
    AcceptedPlan,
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
from sagaplan.engine.state import RunOptions, RunState
from sagaplan.engine.values import Failure, Value
from sagaplan.plan.jsondata import digest
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ApprovalPolicy, CompensationPolicy, Policy

UNDO = CompensationPolicy(name="undo")
POLICIES = {
    "read": Policy(),
    "spare": Policy(),
    "flaky": Policy(fallback="spare"),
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
STATE = TypeAdapter(RunState)


def accepted(steps, source="given", **plan):
    plan = Plan.model_validate({"steps": steps, **plan})
    stored = Value(handle=digest(plan.document()))
    ready = AcceptedPlan(plan=plan, stored=stored, policies=POLICIES, inputs=Value(data={}), source=source)
    return PlannerResult(action="replan", accepted=ready)


class World:
    """With `eager`, only tool calls and the planner wait to be answered; the rest is answered at once."""

    def __init__(self, steps, *, options=None, source="given", eager=True, **plan):
        self.now, self.eager = 0.0, eager
        self.engine = Engine.begin("salt", options or RunOptions(), given=source == "given", began=0, now=0)
        self.outstanding, self.stopped, self.facts, self.results, self.commands = {}, set(), [], {}, []
        self.settle()
        self.answer("", accepted(steps, source, **plan))

    @property
    def run(self):
        return self.engine.run

    def settle(self):
        while True:
            self.engine.advance()
            for fact in self.engine.take_events():
                self.facts.append(fact)
                if fact.type == "step_done":
                    self.results[fact.step] = fact.values["result"].data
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

    def took(self, command):
        self.commands.append(command)

    def usual(self, command):
        if isinstance(command, Evaluate) and command.part == "gather":
            names = [f"{command.step}[{index}]" for index in range(command.count)]
            return Evaluated(value=Value(data=[self.results[name] for name in names if name in self.results]))
        if isinstance(command, Evaluate):
            scope = {name: self.results[name] for name in command.have}
            return evaluate(
                command,
                self.run.graph,
                scope,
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
        return [one.id for one in self.run.requests.values() if one.step == step][-1]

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
        self.engine = Engine(STATE.validate_json(STATE.dump_json(self.run, by_alias=True)))

    @property
    def running(self):
        return list(self.outstanding)

    def told(self, kind):
        return [fact.step for fact in self.facts if fact.type == kind]

    def outcomes(self, kind="decision"):
        return [fact.data.get("code") or fact.data["outcome"] for fact in self.facts if fact.type == kind]

    @property
    def ending(self):
        return self.run.status, self.run.error and self.run.error.code


def step(name, tool="read", **more):
    return {"id": name, "tool": tool, **more}
