"""What the oracle knows of blocks. It reads their structure from the plan and from the ids of calls."""

import json
import re

from tests.lineages.nested_plans import ROUNDS
from tests.lineages.plans import ITEMS
from tests.lineages.product import WRITES
from tests.lineages.world import World, indices_of, require, step_of


def around(call):
    """The call itself, and the blocks that it is in."""
    return [call[: match.start()] for match in re.finditer(r"\.|$", call)]


def fallback_steps(step):
    return step.get("fallback", {}).get("steps", [])


class NestedWorld(World):
    def __init__(self, steps):
        super().__init__(steps)
        self.kept, self.left_out = set(), set()
        """The receipts of finished blocks with `keep`, and the items that the status lists as failed."""

    def begin_run(self):
        super().begin_run()
        self.locks = {}
        """By name, the call of this run that has been granted it."""

    def inside(self, block, *, kept=False):
        return [one for one in self.live() if block in around(one.call) and (kept or not self.is_kept(one))]

    def keep(self, block):
        self.kept |= {one.receipt for one in self.inside(block)}

    def is_kept(self, effect):
        return effect.receipt in self.kept

    def must_be_undone(self, effect):
        return effect.key and WRITES[effect.tool].get("undo") and effect.key not in self.given_up

    def seen_by(self, call):
        """A read sees the writes that it, or a block around it, names in `after`."""
        blocks = around(call)
        names = {name for one in blocks for name in self.steps[step_of(one)].get("after", [])}
        calls = {f"{block}.{name}" for block in blocks[:-1] for name in names} | names
        return [one for one in self.live() if one.call in calls]

    def require_locks(self, call):
        for one in around(call):
            for name in self.steps[step_of(one)].get("lock", []):
                require(self.locks.get(name) == one, "no write without its lock", call, name)

    def attempt(self, call, tool, args):
        super().attempt(call, tool, args)
        self.require_locks(call)
        blocks = around(call)
        for block, inner in zip(blocks, [*map(step_of, blocks[1:]), None], strict=True):
            others = [
                one
                for one in self.inside(block, kept=True)
                if self._way(block, one.call) != self._way(block, call)
            ]
            require(not others, "a fallback never joins the writes that it replaces", call, others)
            if self.steps[step_of(block)].get("approval") and self._way(block, call) == "steps" and inner:
                require(block in self.approved, "no write without its approval", call)

    def _way(self, block, call):
        """Which of a step's ways this call belongs to."""
        if call == block:
            return "tool"
        inner = step_of(around(call)[block.count(".") + 1])
        return (
            "fallback"
            if inner in [one["id"] for one in fallback_steps(self.steps[step_of(block)])]
            else "steps"
        )

    def approve(self, call, tool, args):
        if tool:
            super().approve(call, tool, args)
        else:
            self.approved[call] = None

    def attempt_undo(self, call, job, key):
        super().attempt_undo(call, job, key)
        self.require_locks(call)
        if effect := self.under(key):
            require(not self.is_kept(effect), "a kept block is never compensated", call)
            later = [one for one in self.live() if effect.receipt in one.uses and not self.is_kept(one)]
            require(not any(map(self.must_be_undone, later)), "what used a write is undone first", call)

    def judge_failed_block(self, block):
        left = list(filter(self.must_be_undone, self.inside(block)))
        require(not left, "a failed block undoes all that it can", block, left)

    def judge_completion(self, wanted):
        for name in wanted:
            require(self._is_done(self.steps[name], name), "completed means that all of it was done", name)

    def _is_done(self, step, whole):
        count = ITEMS if "for_each" in step else ROUNDS if "repeat_while" in step else 0
        calls = [f"{whole}[{index}]" for index in range(count)] or [whole]
        return not self._should_run(step["id"]) or all(self._is_call_done(step, call) for call in calls)

    def _is_call_done(self, step, call):
        def all_done(steps):
            return steps and all(self._is_done(inner, f"{call}.{inner['id']}") for inner in steps)

        own = step.get("args", step.get("fallback", {}).get("args"))
        if call in self.left_out or (own and self.live((own["job"], indices_of(call)))):
            return True
        only_reads = "steps" not in step and step.get("tool") not in WRITES
        return only_reads or all_done(step.get("steps")) or all_done(fallback_steps(step))

    def _should_run(self, name):
        fallback = json.dumps(self.steps[name].get("fallback", {}).get("args"))
        return super()._should_run(name) and all(map(self._should_run, re.findall(r"\$\{(s\d+)\}", fallback)))
