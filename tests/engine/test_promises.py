"""Random graphs, outcomes, decisions and cancels, with the promises as invariants."""

import json
import re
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
ENDS = ("step_done", "step_failed", "step_unknown", "step_skipped")


def random_steps(random, earlier, count):
    steps = []
    for _ in range(count):
        names = [one["id"] for one in (*earlier, *steps)]
        steps.append(random_step(random, f"s{len(names)}_{random.randrange(10**6):06}", names))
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


def step_of(call):
    return re.match(r"\w+", call)[0]


class Watched(World):
    """Keeps its own account of the plan and of what each write did, and checks each command against it."""

    def __init__(self, random):
        self.random = random
        self.effects, self.orders, self.writes, self.abandoned = {}, {}, {}, set()
        self.latest = {}
        self.aborted = False
        self.steps = random_steps(random, [], random.randint(1, 7))
        self.source = random.choice(["given", "given", "model"])
        options = RunOptions(
            on_failure=random.choice([None, None, "compensate", "replan", "continue", "pause"]),
            review=random.random() < 0.1,
            budget=Budget(tool_calls=random.choice([5, 1000, 1000, 1000])),
        )
        self.on_failure = options.on_failure or ("replan" if self.source == "model" else "compensate")
        plan = {"max_parallel": random.choice([1, 2, 32]), "timeout": random.choice([None, None, None, 60])}
        super().__init__(self.steps, options=options, source=self.source, eager=random.random() < 0.5, **plan)

    def needs(self, name):
        """No id is a part of another, so a step needs whichever others its text names."""
        text = json.dumps(next(step for step in self.steps if step["id"] == name))
        return {step["id"] for step in self.steps if step["id"] != name and step["id"] in text}

    def upstream(self, name):
        return self.needs(name).union(*map(self.upstream, self.needs(name)))

    def hear(self, event):
        super().hear(event)
        self.aborted |= event.type == "rollback_started" or self.status == "compensating"
        if event.type == "plan_accepted":
            self.installed = self.steps
        if event.type.startswith(("step_", "compensat")):
            self.latest[event.step] = event.type

    def cancel(self):
        self.aborted = True
        super().cancel()

    def took(self, command):
        if isinstance(command, Compensate):
            self.check_compensation(command)
        elif isinstance(command, Invoke):
            self.check_call(command)

    def check_call(self, command):
        assert all(self.latest[need] in ENDS for need in self.needs(step_of(command.call)))
        if not command.policy.writes:
            assert not self.aborted
            return
        effect = self.effects.get(command.key)
        assert effect not in ("done", "undone"), "a finished write ran again"
        assert effect != "unknown" or command.order > self.orders[command.key], "repeated with no order"
        assert not self.aborted or command.order or command.spent, "a write began after the run had stopped"
        for key, other in self.writes.items():
            if other.call == command.call and key != command.key:
                assert self.effects.get(key) is None, "a fallback ran beside a write that may stand"
        self.writes[command.key] = command
        if command.policy.gate:
            assert command.args.data in self.approved(command), "these arguments were not approved"

    def approved(self, command):
        asked = {
            f.data["request"]: f
            for f in self.events
            if f.type == "approval_requested" and f.step == command.call
        }
        votes = {request: set() for request in asked}
        for event in self.events:
            if event.type == "decision" and event.data.get("counted_for") in asked:
                votes[event.data["counted_for"]].add(event.data["by"].lower())
        enough = [asked[request] for request in asked if len(votes[request]) >= command.policy.gate.quorum]
        return [event.values["args"].data for event in enough if event.data["tool"] == command.tool]

    def check_compensation(self, command):
        assert self.aborted
        assert self.effects[command.key] in ("done", "unknown")
        forward = [one for one in self.outstanding.values() if isinstance(one, Invoke) and not one.order]
        assert not forward, "a compensation began beside a running call"
        name = step_of(command.call)
        for key, write in self.writes.items():
            if name in self.upstream(step_of(write.call)):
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
        if (
            isinstance(command, RecordResolution)
            and command.key in self.writes
            and "given_up" not in command.finding
        ):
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
            return accepted(steps, self.source)
        return PlannerResult(action=random.choice(["continue", "respond"]), value=Value(data="answer"))

    def act_as_a_person(self, kindly):
        random = self.random
        if self.attention and (kindly or random.random() < 0.6):
            name = random.choice(self.attention)
            action = "abandon" if kindly else random.choice(["retry", "done", "fail", "abandon"])
            done = any(
                self.effects.get(key) == "done" for key, one in self.writes.items() if one.call == name
            )
            by_hand = action == "done" and self.latest[name] == "step_failed"
            if name not in self.outstanding and (
                by_hand or action == "abandon" or (action == "fail" and done)
            ):
                self.abandoned.add(name)
            self.resolve(name, action, result={"n": 1})
        elif self.requests:
            request = random.choice(list(self.open_requests if kindly else self.requests))
            yes = "answer" if self.requests[request].type == "answer_requested" else "approve"
            verdict = yes if kindly else random.choice([yes] * 5 + ["reject"])
            edit = {"n": random.randrange(3)} if not kindly and random.random() < 0.3 else None
            more = {"args": edit, "reason": random.choice([None, "no"])}
            self.decide(None, verdict, random.choice(["ana", "Ana", "bo"]), request, **more)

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
        elif self.attention or self.open_requests or not kindly:
            self.act_as_a_person(kindly)
        else:
            self.pass_time(max(self.engine.next_alarm() - self.now, 0))

    def check_it_says_what_it_waits_for(self):
        if self.outstanding or self.engine.over:
            return
        sleeps = self.status == "running" and self.engine.next_alarm()
        reasons = {"waiting": self.open_requests, "needs_attention": self.attention}
        assert reasons.get(self.status, sleeps), self.status

    def check_the_end(self):
        assert not (self.outstanding or self.open_requests)
        assert [event.type for event in self.events].count("run_ended") == 1
        assert {*self.latest.values()} <= {*ENDS, "step_compensated", "compensation_failed"}
        assert {step["id"] for step in self.installed} <= set(self.latest)
        # A bad path in `result` fails a run without undoing it, but these plans have no `result`.
        rolls_back = self.status == "failed" and self.on_failure in ("compensate", "replan")
        if rolls_back or self.status == "cancelled" or self.told("rollback_started"):
            assert all(map(self.is_settled, self.writes)), "a write was neither compensated nor given up"
        if self.status == "completed":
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
    # These plans are flat. Those of tests/lineages have blocks, callbacks and locks.
    nested = {"block_rollback_started", "item_left_out", "callback_awaited", "lock_awaited", "lock_acquired"}
    assert {event.type for world in worlds for event in world.events} == set(EVENT_TYPES) - nested
    assert min(Counter(world.status for world in worlds).values()) > 10
    assert {world.status for world in worlds} == {"completed", "failed", "cancelled"}
    assert {tool for tool in TOOLS if POLICIES[tool].writes} == {
        w.tool for x in worlds for w in x.writes.values()
    }
