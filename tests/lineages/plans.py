"""Random plans, and the revisions that a model might write for them.

Each step has a `job`, which names what it is meant to achieve. A fallback has its step's job, and so does a
step that repeats it. The world judges by jobs, so it needs no knowledge of steps, keys or revisions.
"""

import json
import re

from tests.lineages.product import WRITES

AMOUNT = 900
ITEMS = 3


def receipts_in(value):
    """Every write has a receipt of its own, such as W7, and every read's result has a mark such as R8."""
    return re.findall(r"\bW\d+\b", json.dumps(value))


class Author:
    def __init__(self, random):
        self.random, self.count = random, 0
        self.steps = {}
        """Every step that it has written, by id."""

    def sometimes(self, chance):
        return self.random.random() < chance

    def name(self):
        self.count += 1
        return f"s{self.count}"

    def draft(self):
        plan = {"steps": self.write([], self.random.randint(2, 6)), "result": "done"}
        on_failure = self.random.choice(["compensate", "replan", "replan", "replan", "continue", "pause"])
        return plan | {"on_failure": on_failure, "max_parallel": self.random.choice([1, 2, 32])}

    def write(self, usable, count, spoiled=(), basis=()):
        """`spoiled` steps have no result. `basis` has the receipts that the model copies into the steps."""
        steps = []
        for _ in range(count):
            steps += self._step([*usable, *(one["id"] for one in steps)], spoiled, list(basis))
        self.steps |= {step["id"]: step for step in steps}
        return steps

    def _step(self, earlier, spoiled, uses):
        random, name = self.random, self.name()
        tool = random.choice(["look"] * 4 + ["book"] * 3 + ["send", *WRITES])
        if spoiled and earlier and self.sometimes(0.3):
            uses.append(f"${{{random.choice(spoiled)} ?? {random.choice(earlier)}}}")
        uses += [
            f"${{{one}{random.choice(['', '', ' ?? null'])}}}" for one in earlier if self.sometimes(0.25)
        ]
        args = {"job": name, "amount": AMOUNT, "uses": uses}
        step = {
            "id": name,
            "tool": tool,
            "args": args,
            "after": [one for one in earlier if self.sometimes(0.3)],
        }
        before = []
        if self.sometimes(0.25):
            args["item"], step["for_each"] = "${item}", [{"index": index} for index in range(ITEMS)]
            if self.sometimes(0.6):
                source = self.name()
                before = [{"id": source, "tool": "list", "args": {"job": source}, "after": step["after"]}]
                step["for_each"] = f"${{{source}}}"
        elif self.sometimes(0.15):
            step["reflect"] = True
        if self.sometimes(0.06):
            step["when"] = "false"
        if self.sometimes(0.2):
            other = {"tool": random.choice(list(WRITES))} | random.choice([{}, {"args": args | {"uses": []}}])
            step["fallback"] = other if tool in WRITES else {"value": None}
        return [*before, step]

    def repeat(self, step):
        """Plan a write again. Its amount comes from a new read, so only the ledger can see the repeat."""
        quote, name = self.name(), self.name()
        again = {key: step[key] for key in ("tool", "fallback") if key in step}
        steps = [
            {"id": quote, "tool": "quote", "args": {"job": quote}},
            {"id": name, **again, "args": step["args"] | {"amount": f"${{{quote}}}"}},
        ]
        self.steps |= {one["id"]: one for one in steps}
        return steps

    def restate(self, step, known, basis):
        """Write a step that has not started again under its id, for the results as they are now."""
        step = json.loads(json.dumps(step))
        step["after"] = [one for one in step.get("after", []) if one in known]
        if "uses" in step["args"]:
            references = [one for one in step["args"]["uses"] if known.issuperset(re.findall(r"s\d+", one))]
            step["args"]["uses"] = [*basis, *(one for one in references if not receipts_in(one))]
        self.steps[step["id"]] = step
        return step
