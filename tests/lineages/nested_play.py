"""Playing a lineage with blocks. This adds the clock, other systems that call back, and other runs' locks."""

from tests.lineages import play as flat
from tests.lineages.nested_plans import LOCKS, NestedAuthor
from tests.lineages.nested_world import NestedWorld
from tests.lineages.world import job_of, require, step_of


class NestedRun(flat.Run):
    def __init__(self, lineage):
        super().__init__(lineage)
        self.luck = self.random.choice([0.8, 0.9, 0.95, 1])
        self.steps, self.on_failure = lineage.author.steps, lineage.draft["on_failure"]
        self.opened, self.awaited, self.sent, self.taken_by_others = set(), {}, set(), set()
        self.granted = set()
        self.may_compensate = self.on_failure in ("compensate", "replan")

    def hear(self, event):
        super().hear(event)
        kind, call = event["type"], event["step"]
        step = self.steps[step_of(call)] if call else {}
        is_one_call = ("for_each" in step or "repeat_while" in step) == str(call).endswith("]")
        if kind == "step_started" and is_one_call and not event["data"].get("tool"):
            self.opened.add(call)
        elif kind == "step_done" and is_one_call and step.get("keep"):
            self.world.keep(call)
            self.seen["kept blocks"] += 1
        elif kind in ("step_failed", "step_skipped", "step_degraded") and call in self.opened:
            self.opened.remove(call)
            if self.on_failure in ("compensate", "replan"):
                self.world.judge_failed_block(call)
            self.seen["block fallbacks"] += kind == "step_degraded" and "steps" in step
        elif kind == "callback_awaited":
            self.awaited[call] = True
        elif kind == "resolution" and event["data"].get("action") == "fail":
            self.may_compensate = True
        elif kind == "compensation_started":
            asked = self.may_compensate or self.driver.run.root.ending
            require(asked, "nothing is compensated unasked", call)
        elif kind == "run_ended":
            self.world.left_out = {call for call, one in self.product.records().items() if one["left_out"]}
        self.seen["rounds"] += kind == "step_done" and "repeat_while" in step
        self.seen["inner steps of a retry"] += kind == "step_done" and "." in call and self.seen["runs"] > 1

    def move(self):
        roll = self.random.random()
        if roll < 0.05:
            self.set_clock(self.now + 1)
        elif roll < 0.1 and self.awaited:
            self.call_back()
        elif roll < 0.12:
            self.taken_by_others = {name for name in LOCKS if self.sometimes(0.5)} - self.world.locks.keys()
        else:
            super().move()

    def wait(self):
        alarm = self.driver.next_alarm()
        if self.taken_by_others:
            self.taken_by_others = set()
            # The signal may be lost.
            if self.sometimes(0.7):
                self.driver.wake(None)
        elif self.awaited and (alarm is None or self.sometimes(0.8)):
            self.call_back()
        else:
            require(alarm is not None, "a run says what it waits for")
            self.set_clock(max(alarm, self.now))

    def call_back(self):
        call = self.random.choice(list(self.awaited))
        del self.awaited[call]
        self.sent.add(call)
        self.driver.wake(call)

    def on_collect(self, command):
        if command["call"] in self.sent or self.sometimes(0.2):
            return {"value": {"data": "A value"}}
        return {"status": "skipped"}

    def on_locks(self, command):
        """Grant claims in their order, and leave granted ones alone."""
        claims, locks, waiting = command["claims"], self.world.locks, {}
        self.granted = {one["id"] for one in claims} & self.granted
        locks.clear()
        locks |= {name: one["call"] for one in claims if one["id"] in self.granted for name in one["names"]}
        taken = {*locks, *self.taken_by_others}
        for claim in (one for one in claims if one["id"] not in self.granted):
            if taken.isdisjoint(claim["names"]):
                self.granted.add(claim["id"])
                locks |= dict.fromkeys(claim["names"], claim["call"])
            else:
                waiting[claim["id"]] = "Another has it."
            taken.update(claim["names"])
        return {"waiting": waiting}

    def on_pose(self, command):
        return {"value": command["args"], "digest": "posed"}

    def decide(self, request):
        if self.requests[request][1]:
            super().decide(request)
        else:
            verdict = "approve" if self.sometimes(self.luck) else "reject"
            self.driver.decide({"request": request, "by": "ana", "verdict": verdict})

    def resolve(self, call):
        if "steps" in str(self.steps[step_of(call)]) and self.latest[call] == "step_failed":
            action = self.random.choice(["retry", "fail", "fail", "abandon"])
            said = {"step": call, "action": action, "by": "ana", "id": self.world.mark("S")}
            self.intents[said["id"]] = None
            if action == "abandon":
                self.world.given_up |= {one.key for one in self.world.inside(call, kept=True)}
            self.set_clock(self.now + 1)
            self.driver.resolve(said)
        else:
            super().resolve(call)

    def job_of_call(self, call):
        step = self.steps[step_of(call)]
        return job_of(call, step.get("args") or step["fallback"]["args"])


def play(parts, seed):
    return flat.play(parts, seed, (NestedAuthor, NestedWorld, NestedRun))
