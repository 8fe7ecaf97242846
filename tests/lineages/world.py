"""The outside world, and the oracle. It sees only what tools, people and the model see."""

import json
import re
from dataclasses import dataclass

from tests.lineages.plans import AMOUNT, ITEMS, receipts_in
from tests.lineages.product import WRITES


class Broken(AssertionError):
    """Its first argument names the promise."""


def require(holds, promise, *details):
    if not holds:
        raise Broken(promise, *details)


@dataclass
class Effect:
    receipt: str
    job: tuple
    key: str | None
    """None if a person made it by hand."""
    tool: str | None = None
    call: str = ""
    uses: tuple = ()
    undone: bool = False


def step_of(call):
    return re.findall(r"s\d+", call)[-1]


def indices_of(call):
    return tuple(map(int, re.findall(r"\[(\d+)\]", call)))


def job_of(call, args):
    return args["job"], indices_of(call)


def needs_of(step):
    """The steps that must have a result, and those that must not have failed."""
    text = json.dumps([step.get(key) for key in ("args", "for_each", "value", "inputs")])
    return re.findall(r"\$\{(s\d+)\}", text), step.get("after", [])


class World:
    def __init__(self, steps):
        self.steps = steps
        self.effects, self.count = {}, 0
        self.to_reflect_on = set()
        self.begin_run()

    def begin_run(self):
        self.cancelled = False
        self.approved, self.amounts, self.given_up = {}, {}, set()

    def mark(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def live(self, job=None):
        return [one for one in self.effects.values() if not one.undone and job in (None, one.job)]

    def under(self, key):
        return next((one for one in self.live() if one.key == key), None)

    def upstream(self, name):
        step = self.steps[name]
        needs = {*re.findall(r"\$\{(s\d+)", json.dumps(step)), *step.get("after", [])}
        return needs.union(*map(self.upstream, needs))

    def seen_by(self, call):
        jobs = {self.steps[name]["args"]["job"] for name in self.upstream(step_of(call))}
        return [one for one in self.live() if one.job[0] in jobs]

    def read(self, call, tool, args):
        """A read sees the writes upstream of it, as looking up a reservation does."""
        step, saw = step_of(call), sorted({*receipts_in(args), *(one.receipt for one in self.seen_by(call))})
        if tool == "list":
            return [{"index": index, "saw": saw} for index in range(ITEMS)]
        return AMOUNT if tool == "quote" else self._noted(step, {"mark": self.mark("R"), "saw": saw})

    def _noted(self, step, result):
        if self.steps[step].get("reflect") and isinstance(result, dict):
            self.to_reflect_on.add(result["mark"])
        return result

    def show_planner(self, results):
        self.to_reflect_on -= set(re.findall(r"R\d+", json.dumps(results)))

    def attempt(self, call, tool, args):
        """Judge a write as it begins, whether or not it will have an effect."""
        require(not self.cancelled, "no write after a cancel", call)
        require(not self.live(job_of(call, args)), "no effect twice", call)
        item = args.get("item")
        require(not item or item["index"] == indices_of(call)[-1], "each item gets its own value", call)
        stale = [one for one in receipts_in(args) if self.effects[one].undone]
        require(not stale, "no write on an undone write's value", call, stale)
        unseen = self.to_reflect_on.intersection(re.findall(r"R\d+", json.dumps(args)))
        require(not unseen, "no write before its reflection", call, unseen)
        if WRITES[tool].get("approval"):
            require(self.approved.get(call) == (tool, args), "no write without its approval", call)
        require(args["amount"] == self.amounts.get(call, AMOUNT), "an edit holds only if approved", call)

    def approve(self, call, tool, args):
        self.approved[call], self.amounts[call] = (tool, args), args["amount"]

    def write(self, call, job, key=None, tool=None, uses=()):
        require(not self.live(job), "no effect twice", job)
        receipt = self.mark("W")
        self.effects[receipt] = Effect(receipt, job, key, tool, call, uses)
        return receipt

    def attempt_undo(self, call, job, key):
        ours = self.under(key) or all(one.key for one in self.live(job))
        require(ours, "no compensation of a write done by hand", call)

    def undo(self, key):
        if effect := self.under(key):
            effect.undone = True

    def is_kept(self, effect):
        return False

    def judge_ending(self, standing, rolled_back):
        for effect in self.live():
            require(effect.key is None or effect.key in standing, "every write is undone or listed", effect)
            if rolled_back and effect.key and WRITES[effect.tool].get("undo") and not self.is_kept(effect):
                require(effect.key in self.given_up, "a rollback undoes all that it can", effect)

    def judge_completion(self, wanted):
        """`wanted` has the steps that the model last asked for, less those that it knew had failed."""
        for name in filter(self._should_run, wanted):
            step = self.steps[name]
            for index in [(one,) for one in range(ITEMS)] if "for_each" in step else [()]:
                done = step["tool"] not in WRITES or self.live((step["args"]["job"], index))
                require(done, "completed means that all of it was done", name, index)

    def _should_run(self, name):
        step = self.steps[name]
        either = re.findall(r"\$\{s\d+ \?\? (s\d+)\}", json.dumps(step.get("args")))
        return "when" not in step and all(map(self._should_run, [*needs_of(step)[0], *either]))
