"""Playing one lineage from a seed: Temporal, the tools, the model and the people, all at random."""

import re
from collections import Counter
from contextlib import closing
from random import Random

from sagaplan.errors import SagaplanError
from sagaplan.plan.jsondata import digest
from sagaplan.store import ledger
from tests.lineages.plans import AMOUNT, Author, receipts_in
from tests.lineages.product import DOWN, WRITES, Product
from tests.lineages.world import World, job_of, require, step_of

RUNS = 4
MOVES = 2000


class Lineage:
    def __init__(self, product, seed, kinds):
        """`kinds` has the classes of its author, its world and its runs."""
        self.product, self.random, self.new_run = product, Random(seed), kinds[2]
        self.author = kinds[0](self.random)
        self.world = kinds[1](self.author.steps)
        self.draft = self.author.draft()
        self.wanted = {step["id"] for step in self.draft["steps"]}
        self.seen = Counter()
        """What the lineage has come across, to show that the test reaches it."""

    def play(self):
        self.product.start({})
        for _ in range(RUNS):
            self.seen["runs"] += 1
            if (run := self.new_run(self)).play() == "completed" or not run.retry():
                break
        return self.seen


class Run:
    def __init__(self, lineage):
        self.lineage, self.product, self.world = lineage, lineage.product, lineage.world
        self.random, self.sometimes, self.seen = lineage.random, lineage.author.sometimes, lineage.seen
        self.luck = self.random.choice([0.6, 0.8, 0.9, 1])
        self.outstanding, self.results, self.requests, self.attention = {}, {}, {}, {}
        self.latest, self.last_commands, self.frozen, self.delayed = {}, {}, {}, []
        self.ending, self.rolled_back, self.answered, self.undo_attempted = None, False, False, set()
        self.intents, self.unknown_undos, self.now = {}, set(), 0
        self.driver = self.product.parts.Driver()
        self.driver.begin(self.product.row.salt, {}, True, 0)
        self.world.begin_run()

    def play(self):
        for _ in range(MOVES):
            self.advance()
            if self.ending:
                break
            self.move()
        require(self.ending, "every run ends")
        self.world.judge_ending(self.product.standing(), self.rolled_back)
        if self.ending == "completed" and not self.answered:
            self.world.judge_completion(self.lineage.wanted)
        self.seen[self.ending if self.seen["runs"] == 1 else f"retries {self.ending}"] += 1
        return self.ending

    def retry(self):
        for call, command in self.last_commands.items():
            effect = self.world.under(command["key"])
            said = {"step": call, "by": "ana", "result": effect and effect.receipt}
            # A write can be unknown and its compensation too. The compensation is asked about first.
            if call in self.unknown_undos:
                self.product.resolve_after_end(said | {"action": "fail" if effect else "done"})
            if self.latest[call] in ("step_unknown", "compensation_failed"):
                # Resolving a call whose outcome is known is refused, and changes nothing.
                self.product.resolve_after_end(said | {"action": "done" if effect else "fail"})
        try:
            self.product.retry()
        except SagaplanError as error:
            self.seen[error.code] += 1
            return False
        return True

    def advance(self):
        while True:
            self.driver.advance()
            for event in self.driver.take_events():
                self.hear(event)
            self.outstanding |= {command["call"]: command for command in self.driver.take_commands(1000)}
            stopped = [call for call in self.driver.take_stops() if self.can_stop(self.outstanding[call])]
            plain = [call for call, one in self.outstanding.items() if one["kind"] in ("evaluate", "accept")]
            if not (stopped or plain):
                return
            for call in stopped:
                self.driver.answer(self.outstanding.pop(call), {"status": "stopped"})
            for call in plain[:1] if not stopped else ():
                self.land(call)

    def can_stop(self, command):
        return (
            command.get("tool") not in WRITES or command["kind"] != "invoke" or self.product.withdraw(command)
        )

    def hear(self, event):
        self.product.unrecorded.append(event)
        kind, call, data = event["type"], event["step"], event["data"]
        self.seen[kind] += 1
        if code := data.get("code") or data.get("error", {}).get("code"):
            self.seen[code] += 1
        self.seen["items"] += kind == "step_done" and "[" in call
        self.seen["edits"] += kind == "decision" and "args" in data
        if kind.startswith(("step_", "compensat")):
            self.latest[call] = kind
            self.attention.pop(call, None)
        if kind in ("step_compensated", "step_failed"):
            self.unknown_undos.discard(call)
        if kind == "step_done":
            self.results[call] = event["values"]["result"]["data"]
        elif kind == "approval_requested":
            self.requests[data["request"]] = (call, data.get("tool"), event["values"]["args"]["data"])
        elif kind == "request_closed":
            asked = self.requests.pop(data["request"])
            if data["closure"] == "approved":
                self.world.approve(*asked)
        elif kind == "attention_needed":
            self.attention[call] = True
        elif kind == "attention_withdrawn":
            del self.attention[call]
        elif kind == "resolution":
            self.on_resolution(call, data)
        elif kind == "rollback_started":
            self.rolled_back, self.attention = True, {}
        elif kind == "compensation_started":
            self.undo_attempted.discard(call)
        elif kind == "compensation_failed":
            require(call in self.undo_attempted, "a compensation is tried afresh", call)
        elif kind == "run_ended":
            self.ending = data["status"]

    def move(self):
        roll = self.random.random()
        if roll < 0.012 and not self.rolled_back:
            self.driver.cancel("Cancelled.")
            self.advance()
            self.world.cancelled = self.driver.run.status != "compensating" or self.was_cancelled()
        elif roll < 0.03:
            self.driver.load(self.driver.save())
        elif roll < 0.2 and self.delayed:
            self.driver.resolve(self.delayed.pop(0))
        elif self.outstanding and (roll < 0.8 or not (self.attention or self.requests)):
            self.land(self.random.choice(list(self.outstanding)))
        elif waiting := [call for call in self.attention if call not in self.outstanding]:
            self.resolve(self.random.choice(waiting))
        elif self.requests:
            self.decide(self.random.choice(list(self.requests)))
        elif not self.outstanding:
            self.wait()

    def wait(self):
        require(False, "a run says what it waits for")

    def was_cancelled(self):
        """A cancel changes nothing once a run has failed."""
        run = self.driver.run
        return getattr(run, "root", run).ending == "cancelled"

    def land(self, call):
        command = self.outstanding.pop(call)
        self.driver.answer(command, getattr(self, f"on_{command['kind']}")(command))

    def on_accept(self, command):
        outcome = self.product.accept(self.lineage.draft, "given")
        for call, record in self.product.records().items():
            if record["status"] == "done":
                self.results[call] = self.product.opened(record["result"])
        return outcome

    def on_evaluate(self, command):
        self.seen["defaults"] += "??" in str(self.lineage.author.steps.get(command["step"]))
        if command["part"] == "gather":
            items = (f"{command['call']}[{index}]" for index in range(command["count"]))
            return {"value": {"data": [self.results[item] for item in items if item in self.results]}}
        reads = {name: name for name in command["have"]} | command.get("results", {})
        results = {name: self.results[call] for name, call in reads.items()}
        return self.driver.fill_in(command, results, self.product.opened)

    def on_prepare(self, command):
        if not command["edits"] and not self.sometimes(self.luck + 0.15):
            return {"status": "failed", "error": DOWN, "attempts": 1}
        args = command["args"]["data"] | (command["edits"] or {})
        return {"value": {"data": args}, "digest": digest(args), "gated": "gate" in command["policy"]}

    def on_invoke(self, command):
        call, tool, args = command["call"], command["tool"], command["args"]["data"]
        if tool not in WRITES:
            if not self.sometimes(self.luck):
                return {"status": "failed", "error": DOWN, "attempts": 1}
            return {"value": {"data": self.world.read(call, tool, args)}, "attempts": 1}
        return self.through_ledger(command, lambda: self.world.attempt(call, tool, args), self.make_write)

    def make_write(self, command):
        call, args = command["call"], command["args"]["data"]
        return self.world.write(call, job_of(call, args), command["key"], command["tool"], receipts_in(args))

    def on_compensate(self, command):
        def begin():
            self.undo_attempted.add(command["call"])
            # A compensation that finds no effect must block one that would land late.
            self.frozen.pop(command["call"], None)
            self.world.attempt_undo(command["call"], self.job_of_call(command["call"]), command["key"])

        outcome = self.through_ledger(command, begin, lambda command: self.world.undo(command["key"]))
        if outcome["status"] == "unknown":
            self.unknown_undos.add(command["call"])
        return outcome

    def through_ledger(self, command, begin, make):
        self.last_commands[command["call"]] = command
        if self.sometimes(0.05):
            return {"status": "again"}
        request, answer = self.product.claim(command)
        if not isinstance(answer, ledger.Granted):
            return answer.model_dump()
        begin()
        fault = (
            None
            if self.sometimes(self.luck)
            else self.random.choice(["down"] * 4 + ["before", "after", "frozen"])
        )
        if fault == "frozen":
            self.frozen[command["call"]] = lambda: self.product.succeed(request, make(command))
            return self.product.claim(command, ledger.Running(request.holder, 0))[1].model_dump()
        result = make(command) if fault in (None, "after") else None
        outcome = (
            self.product.fail(request, fault != "down") if fault else self.product.succeed(request, result)
        )
        return outcome.model_dump()

    def on_settle(self, command):
        return self.product.record_resolution(command)

    def on_consult(self, command):
        self.seen[f"planner asked for {command['reason']}"] += 1
        progress = self.product.progress()
        outcome = self.rule(command, progress)
        if "error" not in outcome:
            self.world.show_planner([call.result for call in progress.calls])
        return outcome

    def rule(self, command, progress):
        roll = self.random.random()
        if command["reason"] == "reflect" and roll < 0.6:
            return {"action": "continue"}
        if command["may_respond"] and roll > 0.97:
            self.answered = True
            return {"action": "respond", "value": {"data": "An answer"}}
        if command["may_replan"] and roll < 0.85 and (outcome := self.revise(command, progress)):
            return outcome
        return {"status": "failed", "error": {"code": "GAVE_UP", "message": "No other way."}}

    def revise(self, command, progress):
        author, started = self.lineage.author, command["started"]
        done = {call.id: call.result for call in progress.calls if call.status == "done"}
        failed = [
            call.id for call in progress.calls if call.status in ("failed", "unknown") and call.id in started
        ]
        usable = [name for name in started if name in done]
        basis = receipts_in([result for result in done.values() if isinstance(result, str)])
        before, steps = dict(author.steps), []
        for step in progress.plan.steps:
            known = {*usable, *(one["id"] for one in steps)}
            written = author.steps[step.id]
            lists = known.issuperset(re.findall(r"s\d+", str(written.get("for_each"))))
            plain = (
                step.tool and "steps" not in str(written) and written["args"].get("amount", AMOUNT) == AMOUNT
            )
            can_restate = step.id not in started and lists and plain
            if can_restate and (step.tool == "list" or self.sometimes(0.6)):
                steps.append(author.restate(written, known, basis))
        steps += author.write(
            [*usable, *(one["id"] for one in steps)], self.random.randint(0, 2), failed, basis
        )
        if repeatable := [name for name in started if self.can_repeat(name)]:
            steps += (
                author.repeat(author.steps[self.random.choice(repeatable)]) if self.sometimes(0.4) else []
            )
        try:
            outcome = self.product.revise({"steps": steps, "result": "done"}, progress, started)
        except (SagaplanError, self.product.parts.UnusableReply):
            author.steps.update(before)
            self.seen["unusable revisions"] += 1
            return None
        # A step that cannot run, for lack of one that was replaced, is skipped and named as the failure.
        excused = [*failed, (command["failure"] or {}).get("step")] if command["reason"] == "failure" else ()
        self.lineage.wanted = (self.lineage.wanted & {*started}) - {*excused} | {one["id"] for one in steps}
        return outcome

    def can_repeat(self, name):
        """Only a write with the very same tool and arguments can be known for a repeat."""
        step = self.lineage.author.steps[name]
        plain = (
            step.get("tool") in WRITES
            and "steps" not in str(step)
            and "for_each" not in step
            and "$" not in str(step["args"])
        )
        gated = "gated" in str(step)
        return plain and not gated and self.world.live((step["args"]["job"], ()))

    def decide(self, request):
        said = {"request": request, "by": "ana", "verdict": "approve"}
        if self.sometimes(0.25):
            said["args"] = {"amount": self.random.randrange(1, 800)}
        elif not self.sometimes(self.luck):
            said["verdict"] = "reject"
        self.driver.decide(said)

    def job_of_call(self, call):
        return job_of(call, self.lineage.author.steps[step_of(call)]["args"])

    def resolve(self, call):
        """The person tells the truth, but the world may change before they are heard."""
        command, latest = self.last_commands.get(call), self.latest[call]
        effect = command and self.world.under(command["key"])
        if latest == "compensation_failed":
            actions = ["retry", "abandon", "done", "fail" if not effect else "abandon"]
        elif latest == "step_unknown":
            actions = ["done", "done", "abandon"] if effect else ["retry", "fail", "fail", "abandon"]
        else:
            actions = ["retry", "retry", "fail", "abandon"] + ["done"] * self.can_do_by_hand(call)
        said = {"step": call, "action": self.random.choice(actions), "by": "ana", "id": self.world.mark("S")}
        if attention_id := self.product.records()[call].get("attention_id"):
            said["attention_id"] = attention_id
        if said["action"] == "done" and latest == "compensation_failed":
            self.world.undo(command["key"])
        elif said["action"] == "done":
            self.seen["writes by hand"] += not effect
            said["result"] = effect.receipt if effect else self.world.write(call, self.job_of_call(call))
        elif said["action"] == "retry" and self.sometimes(0.5):
            self.delayed.append(said)
        self.intents[said["id"]] = command and command["key"]
        if (wake := self.frozen.pop(call, None)) and self.sometimes(0.6):
            wake()
        self.set_clock(self.now + 1)
        self.driver.resolve(said)
        while self.take_resolution(call):
            pass

    def set_clock(self, now):
        self.now = now
        self.driver.set_clock(now)

    def take_resolution(self, call):
        """What a person did by hand is recorded before anything else can happen."""
        self.advance()
        if settles := self.outstanding.get(call, {}).get("kind") == "settle":
            self.land(call)
        return settles

    def can_do_by_hand(self, call):
        step = self.lineage.author.steps[step_of(call)]
        whole = ("for_each" in step or "repeat_while" in step) and not call.endswith("]")
        return (
            step.get("tool") in WRITES
            and "steps" not in str(step)
            and not whole
            and not self.world.live(self.job_of_call(call))
        )

    def on_resolution(self, call, data):
        if data["outcome"] == "accepted":
            self.attention.pop(call, None)
            if data["action"] == "abandon":
                self.world.given_up.add(self.intents[data["id"]])


def play(parts, seed, kinds=(Author, World, Run)):
    """Returns what the lineage came across. Raises `Broken` if a promise does not hold."""
    with closing(Product(parts)) as product:
        return Lineage(product, seed, kinds).play()
