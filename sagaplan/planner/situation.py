"""What the model is told of its circumstances: the operator's policy, the date, the actor and its limits."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from sagaplan.llm.context import compact
from sagaplan.llm.exchange import Request
from sagaplan.plan.durations import format_duration
from sagaplan.plan.policy import Actor, Budget
from sagaplan.planner import prompts


@dataclass(frozen=True)
class Situation:
    """A run's clock and budget."""

    timezone: str = "UTC"
    budget: Budget = field(default_factory=Budget)
    spent: Mapping[str, int] = field(default_factory=dict)
    """What the run has used, by the name of the budget's field."""
    now: float = field(default_factory=time.time)

    def for_planning(self, actor: Actor) -> str:
        """Return the section for a draft or a ruling."""
        budget = self.budget
        left = ", ".join(
            f"{max(0, getattr(budget, name) - self.spent.get(name, 0)):,} {name.replace('_', ' ')}"
            for name in ("model_calls", "tokens", "revisions")
        )
        working_time = f", {format_duration(budget.time)} of work" if budget.time else ""
        return self._section(
            f"{self._local():%A %Y-%m-%dT%H:%M%z}",
            actor,
            f"Left: {left}. The whole run may take {budget.tool_calls:,} tool calls{working_time}. "
            f"A task takes up to {budget.task_turns:,} model calls.",
        )

    def added_to_task(self, request: Request, actor: Actor, instructions: str) -> Request:
        """Return a task's request with the policy and the situation in its system message.

        The time of day and what is spent are left out, so that each turn starts with the same text.
        """
        limits = f"You have {self.budget.task_turns:,} turns, the answer included, and can change nothing."
        system, *rest = request.messages
        parts = [prompts.policy(instructions), self._section(f"{self._local():%A %Y-%m-%d}", actor, limits)]
        content = prompts.paragraphs(system["content"], *parts)
        return replace(request, messages=[system | {"content": content}, *rest])

    def _local(self) -> datetime:
        return datetime.fromtimestamp(self.now, UTC if self.timezone == "UTC" else ZoneInfo(self.timezone))

    def _section(self, moment: str, actor: Actor, limits: str) -> str:
        roles = f", who has the roles {compact(actor.roles)}" if actor.roles else ""
        return prompts.section(
            "Situation",
            f"It is {moment}, in the time zone {self.timezone}. You act for {compact(actor.name)}{roles}.",
            limits,
        )
