"""What a chaos run did and what it found, as a table."""

import statistics
from collections import Counter
from dataclasses import dataclass

from tests.chaos.evidence import calls
from tests.chaos.faults import KINDS, Fault
from tests.chaos.scenarios import EDIT
from tests.support.rig import Story


@dataclass(frozen=True)
class Report:
    seed: int
    seconds: float
    stories: list[Story]
    continued: int
    faults: list[Fault]
    recoveries: list[float]
    violations: dict[str, list[str]]

    @property
    def clean(self) -> bool:
        return not any(self.violations.values())

    @property
    def coverage(self) -> dict[str, int]:
        """How often the runs came to each situation that a check is about."""
        answers = [
            event.data for story in self.stories for event in story.events if event.type == "resolution"
        ]
        decisions = [
            event.data for story in self.stories for event in story.events if event.type == "decision"
        ]
        types = Counter(event.type for story in self.stories for event in story.events)
        edited = [
            story.view.step(call.step).degraded
            for story in self.stories
            for key, call in calls(story.acts).items()
            if call.data["cents"] > EDIT and any(act.key == key for act in story.of("effect"))
        ]
        return {
            "revisions by the scripted planner": sum(story.view.revision or 0 for story in self.stories),
            "effects with an edited value": len(edited),
            "  of those, by a fallback": sum(edited),
            "edits without a vote": sum(
                one["verdict"] == "edit" and one["outcome"] != "refused" for one in decisions
            ),
            "wrong approvers refused": sum(one.get("code") == "FORBIDDEN" for one in decisions),
            "resolutions accepted": sum(answer["outcome"] == "accepted" for answer in answers),
            "blocks that rolled back": types["block_rollback_started"],
            "items left out": types["item_left_out"],
            "rounds of loops": sum(
                step.id.endswith("].made") for story in self.stories for step in story.view.steps
            ),
            "waits for a callback": types["callback_awaited"],
            "locks taken": types["lock_acquired"],
            "stale orders to retry refused": sum(
                (answer["action"], answer.get("code")) == ("retry", "STALE_REQUEST") for answer in answers
            ),
        }

    def __str__(self) -> str:
        acts = Counter(act.what for story in self.stories for act in story.acts)
        kinds = Counter(fault.kind for fault in self.faults)
        rows = {
            "seed": f"{self.seed} ({self.seconds:.0f} s)",
            "first runs": _endings([story for story in self.stories if not story.view.retry_of]),
            "retries of ended runs": _endings([story for story in self.stories if story.view.retry_of]),
            "runs that continued as new": self.continued,
            "attempts of writes": acts["begin"],
            "attempts of compensations": acts["begin_undo"],
            **self.coverage,
            "faults": f"{len(self.faults)} ({', '.join(f'{kinds[kind]} {kind}' for kind in KINDS)})",
            "faults that hit a write in flight": sum(bool(fault.struck) for fault in self.faults),
            "attempts killed with their worker": sum(
                len(f.struck) for f in self.faults if f.kind == "worker"
            ),
            "from a kill to recovery": _spread(self.recoveries),
            **{name: len(found) for name, found in self.violations.items()},
        }
        lines = [f"{name:40}{value}" for name, value in rows.items()]
        return "\n".join(lines + [f"  {one}" for found in self.violations.values() for one in found[:5]])


def _spread(times: list[float]) -> str:
    if not times:
        return "not measured"
    return f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s (of {len(times)})"


def _endings(stories: list[Story]) -> str:
    statuses = Counter(story.view.status for story in stories)
    endings = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    return f"{len(stories)} ({endings})" if stories else "0"
