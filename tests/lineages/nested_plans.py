"""Random plans with blocks, loops, callbacks and locks. No two steps have one id, at any depth."""

from tests.lineages.plans import AMOUNT, ITEMS, Author

ROUNDS = 2
LOCKS = ["east", "west"]


class NestedAuthor(Author):
    def __init__(self, random):
        super().__init__(random)
        self.depth, self.locked, self.variables = 0, False, []

    def draft(self):
        plan = {"steps": self.write([], self.random.randint(1, 4)), "result": "done"}
        on_failure = self.random.choice(["compensate"] * 3 + ["replan", "replan", "continue", "pause"])
        return plan | {"on_failure": on_failure, "max_parallel": self.random.choice([1, 2, 32])}

    def _step(self, earlier, spoiled, uses):
        roll = self.random.random()
        if roll < (0.55, 0.2, 0)[self.depth]:
            return [self._block(earlier, uses)]
        after = [one for one in earlier if self.sometimes(0.5)]
        if roll > 0.92:
            timeout = {"timeout": 20} if self.sometimes(0.5) else {}
            return [{"id": self.name(), "receive": "A callback", "after": after} | timeout]
        if roll > 0.86:
            return [{"id": self.name(), "value": [f"${{{one} ?? null}}" for one in after]}]
        *before, step = super()._step(earlier, spoiled, [*uses, *(f"${{{one}}}" for one in self.variables)])
        if self.depth:
            step.pop("reflect", None)
        if "for_each" in step:
            step |= self._item_options()
        elif self.sometimes(0.03) and "when" not in step:
            step |= {"repeat_while": "true", "max_rounds": ROUNDS}
            step.pop("reflect", None)
        step |= self._lock()
        if self.depth < 2 and "fallback" not in step and "reflect" not in step and self.sometimes(0.08):
            step["fallback"] = {"steps": self._inner(step, earlier, uses), "result": "fell back"}
        return [*before, step]

    def _item_options(self):
        options = {"max_parallel": self.random.randint(1, 2)} if self.sometimes(0.4) else {}
        if self.sometimes(0.5):
            options |= {"on_item_failure": "skip"} | ({"max_failures": 1} if self.sometimes(0.3) else {})
        return options

    def _lock(self):
        if self.locked or not self.sometimes(0.2):
            return {}
        return {"lock": self.random.sample(LOCKS, self.random.randint(1, 2))}

    def _block(self, earlier, uses):
        name = self.name()
        step = {"id": name, "after": [one for one in earlier if self.sometimes(0.3)]} | self._lock()
        if (roll := self.random.random()) < 0.45:
            items = [{"index": index} for index in range(ITEMS)]
            step |= {"for_each": items, "as": f"of_{name[1:]}"} | self._item_options()
        elif roll < 0.6:
            step["repeat_while"] = f"${{previous.round < {ROUNDS}}}"
            step["result"] = {"round": "${(previous.round ?? 0) + 1}"}
        for key, value, chance in [("keep", True, 0.2), ("timeout", 8, 0.12), ("approval", True, 0.1)]:
            step |= {key: value} if self.sometimes(chance) else {}
        step["steps"] = self._inner(step, earlier, uses)
        if (roll := self.random.random()) < 0.25:
            step["fallback"] = {"steps": self._inner(step, earlier, uses)}
            step["fallback"] |= {"result": step["result"]} if "result" in step else {}
        elif roll < 0.33 and "repeat_while" not in step:
            step["fallback"] = {"tool": "book", "args": {"job": name, "amount": AMOUNT, "uses": list(uses)}}
        return step

    def _inner(self, block, earlier, uses):
        outside = self.depth, self.locked, self.variables
        self.depth, self.locked = self.depth + 1, self.locked or "lock" in block
        self.variables = [*self.variables, *([block["as"]] if "as" in block else [])]
        steps = self.write(earlier, self.random.randint(1, 3), basis=[one for one in uses if "$" not in one])
        self.depth, self.locked, self.variables = outside
        return steps
