"""Random graphs, outcomes, decisions and cancels, with the promises as invariants."""

from collections import Counter
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from sagaplan.engine.commands import (
    CallPlanner,
    Compensate,
    Evaluate,
    Invoke,
    PlannerResult,
    RecordResolution,
    RunModelTurn,
    TaskCall,
    Turn,
)
from sagaplan.engine.events import EVENT_TYPES
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Value
from sagaplan.plan.policy import Budget
from tests.engine.world import BOOM, POLICIES, World, accepted

TOOLS = ["read", "flaky", "write", "write", "write", "send", "gated", "expiring", "two_keys"]


def random_steps(random, earlier, count):
    steps = []
    for _ in range(count):
        names = [one["id"] for one in (*earlier, *steps)]
        steps.append(random_step(random, f"s{len(names)}_{random.randrange(10**6)}", names))
    return steps


def random_step(random, name, names):
    def sometimes(chance=0.15):
        return random.random() < chance

    step = {"id": name, "after": [other for other in names if sometimes(0.35)]}
    kind = random.choice(["tool"] * 8 + ["wait", "ask", "task"])
    if kind == "tool":
        step |= {"tool": random.choice(TOOLS), "args": {"n": 1}}
        if names and sometimes(0.4):
            step["args"]["seen"] = (
                "${" + random.choice(names) + random.choice(["}", " ?? null}", ".missing}"])
            )
        if sometimes():
            step["fallback"] = {"tool": random.choice(["write", "gated", "read"])}
        if step["tool"] == "read" and sometimes(0.3):
            step |= {"until": "${" + name + ".n} == 2", "every": 5, "within": 12}
    else:
        step |= {"wait": {"wait": 7}, "ask": {"ask": "?"}, "task": {"task": "?", "tools": ["read"]}}[kind]
    extras = {"for_each": list(range(random.randrange(4))), "when": "false", "reflect": True}
    return step | {
        key: value for key, value in extras.items() if sometimes(0.25 if key == "for_each" else 0.1)
    }


class Watched(World):
    """Keeps its own account of what each write did, and holds each command to it."""

    def __init__(self, random):
        self.random = random
        self.effects, self.orders, self.writes, self.abandoned = {}, {}, {}, set()
        self.steps = random_steps(random, [], random.randint(1, 7))
        source = random.choice(["given", "given", "model"])
        options = RunOptions(
            on_failure=random.choice([None, None, "compensate", "replan", "continue", "pause"]),
            review=random.random() < 0.1,
            budget=Budget(tool_calls=random.choice([5, 1000, 1000, 1000])),
        )
        plan = {"max_parallel": random.choice([1, 2, 32]), "timeout": random.choice([None, None, None, 60])}
        super().__init__(self.steps, options=options, source=source, eager=random.random() < 0.5, **plan)

    def took(self, command):
        if isinstance(command, Compensate):
            self.check_compensation(command)
        elif isinstance(command, Invoke):
            self.check_call(command)

    def check_call(self, command):
        name = command.call.split("[")[0].split("/")[0]
        assert all(self.run.steps[need].ended for need in self.run.graph.needs[name])
        if not command.policy.writes:
            assert not self.run.ending
            return
        effect = self.effects.get(command.key)
        assert effect not in ("done", "undone"), "a finished write ran again"
        assert effect != "unknown" or command.order > self.orders[command.key], "repeated with no order"
        assert not self.run.ending or command.order or command.spent, "a write began after the halt"
        for key, other in self.writes.items():
            if other.call == command.call and key != command.key:
                assert self.effects.get(key) is None, "a fallback ran beside a write that may stand"
        self.writes[command.key] = command
        if command.policy.gate:
            assert command.args.data in self.approved(command), "these arguments were not approved"

    def approved(self, command):
        asked = {
            f.data["request"]: f
            for f in self.facts
            if f.type == "approval_requested" and f.step == command.call
        }
        votes = {request: set() for request in asked}
        for fact in self.facts:
            if fact.type == "decision" and fact.data.get("counted_for") in asked:
                votes[fact.data["counted_for"]].add(fact.data["by"].lower())
        enough = [asked[request] for request in asked if len(votes[request]) >= command.policy.gate.quorum]
        return [fact.values["args"].data for fact in enough if fact.data["tool"] == command.tool]

    def check_compensation(self, command):
        assert self.run.ending in ("failed", "cancelled")
        assert self.effects[command.key] in ("done", "unknown")
        forward = [one for one in self.outstanding.values() if isinstance(one, Invoke) and not one.order]
        assert not forward, "a compensation began beside a running call"
        name = command.call.split("[")[0]
        for key, write in self.writes.items():
            if name in self.run.graph.upstream(write.call.split("[")[0]):
                assert self.is_settled(key), f"{command.call} was undone before {write.call}"

    def is_settled(self, key):
        write, effect = self.writes[key], self.effects.get(key)
        irreversible = effect == "done" and write.policy.undo is None
        return effect in (None, "undone") or irreversible or write.call in self.abandoned

    def land(self, command, kindly):
        random = self.random
        status = "done" if kindly or random.random() < 0.7 else random.choice(["failed", "unknown", "again"])
        if isinstance(command, Evaluate):
            status = "done"
        elif command.call in self.stopped and random.random() < 0.5:
            status = "stopped"
        if command.kind == "invoke" and command.in_ledger:
            status = self.write(command, status)
        elif status == "unknown" and not command.in_ledger:
            status = "failed"
        if status != "done":
            self.answer(command.call, command.answer(status=status, error=BOOM, attempts=status != "again"))
            return
        if isinstance(command, Compensate):
            self.effects[command.key] = "undone"
        if isinstance(command, RecordResolution) and command.key in self.writes:
            self.effects[command.key] = {"done": "done", "undone": "undone"}.get(command.finding)
        self.answer(command.call, self.thought(command, kindly))

    def write(self, command, status):
        if self.effects.get(command.key) == "unknown" and status in ("failed", "stopped"):
            status = "unknown"
        if status in ("done", "unknown"):
            self.effects[command.key], self.orders[command.key] = status, command.order
        return status

    def thought(self, command, kindly):
        random = self.random
        if isinstance(command, RunModelTurn):
            calls = [TaskCall(tool="read", args=Value(data={}))] * random.randrange(3)
            return Turn(value=Value(data="ok")) if kindly or random.random() < 0.4 else Turn(calls=calls)
        if not isinstance(command, CallPlanner):
            return None
        if command.reason == "draft" or (not kindly and random.random() < 0.5):
            kept = [one for one in self.steps if one["id"] in command.started]
            steps = kept + random_steps(random, kept, random.randint(1, 3))
            self.steps = steps if command.may_replan else self.steps
            return accepted(steps, self.run.accepted.source)
        return PlannerResult(action=random.choice(["continue", "respond"]), value=Value(data="answer"))

    def act_as_a_person(self, kindly):
        random = self.random
        if self.run.attention and (kindly or random.random() < 0.6):
            name = random.choice(list(self.run.attention))
            action = "abandon" if kindly else random.choice(["retry", "done", "fail", "abandon"])
            call = self.run.calls[name]
            by_hand = action == "done" and call.failed_in != "undo" and not call.attempts
            given_up = action == "abandon" or (action == "fail" and call.effect == "done")
            if not call.resolution and (by_hand or given_up):
                self.abandoned.add(name)
            self.resolve(name, action, result={"n": 1})
        elif self.run.requests:
            request = self.run.requests[
                random.choice(list(self.run.open_requests if kindly else self.run.requests))
            ]
            yes = "answer" if request.kind == "question" else "approve"
            verdict = yes if kindly else random.choice([yes] * 5 + ["reject"])
            edit = {"n": random.randrange(3)} if not kindly and random.random() < 0.3 else None
            more = {"args": edit, "reason": random.choice([None, "no"])}
            self.decide(None, verdict, random.choice(["ana", "Ana", "bo"]), request.id, **more)

    def move(self, kindly):
        roll = 0 if kindly else self.random.random()
        if roll > 0.98:
            self.cancel()
        elif roll > 0.93:
            self.carry_over()
        elif roll > 0.88:
            self.pass_time(self.random.choice([1, 10, 40]))
        elif self.outstanding and roll < 0.7:
            self.land(self.outstanding[self.random.choice(self.running)], kindly)
        elif self.run.attention or self.run.open_requests or not kindly:
            self.act_as_a_person(kindly)
        else:
            self.pass_time(max(self.engine.next_alarm() - self.now, 0))

    def check_it_says_what_it_waits_for(self):
        if self.outstanding or self.engine.over:
            return
        reasons = {"waiting": self.run.open_requests, "needs_attention": self.run.attention}
        assert reasons.get(self.run.status, self.run.sleepers and self.engine.next_alarm()), self.run.status

    def check_the_end(self):
        assert not (self.outstanding or self.run.open_requests or self.run.attention)
        assert [fact.type for fact in self.facts].count("run_ended") == 1
        latest = {fact.step: fact.type for fact in self.facts if fact.type.startswith(("step_", "compensat"))}
        assert not {"step_started", "step_polled", "step_degraded", "compensation_started"} & {
            *latest.values()
        }
        assert set(self.run.steps) <= set(latest)
        if self.run.status == "cancelled" or (
            self.run.error and self.run.on_failure != "continue" and self.run.must_undo
        ):
            assert all(map(self.is_settled, self.writes)), "a write was neither compensated nor given up"
        if self.run.status == "failed" and not self.run.must_undo:
            assert self.run.on_failure in ("continue", "pause")
        if self.run.status == "completed":
            unknown = {self.writes[key].call for key, effect in self.effects.items() if effect == "unknown"}
            assert unknown <= self.abandoned and "undone" not in self.effects.values()


def play(random):
    world = Watched(random)
    unkind_moves = random.randrange(120)
    for number in range(2000):
        if world.engine.over:
            break
        world.move(kindly=number >= unkind_moves)
        world.check_it_says_what_it_waits_for()
    assert world.engine.over, "the run never ended"
    world.check_the_end()
    return world


@settings(max_examples=1500)
@given(st.randoms(use_true_random=True))
def test_the_promises_hold_whatever_happens(random):
    play(random)


def test_the_random_runs_reach_every_kind_of_event_and_ending():
    worlds = [play(Random(seed)) for seed in range(300)]
    assert {fact.type for world in worlds for fact in world.facts} == set(EVENT_TYPES)
    assert min(Counter(world.run.status for world in worlds).values()) > 10
    assert {world.run.status for world in worlds} == {"completed", "failed", "cancelled"}
    assert {tool for tool in TOOLS if POLICIES[tool].writes} == {
        w.tool for x in worlds for w in x.writes.values()
    }
