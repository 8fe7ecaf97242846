"""Reading the world's log. It knows a call by its idempotency key, which a retry of the run never reuses."""

from tests.support.world import Act

LOST = ("killed", "frozen")
"""After either, the world hears no more of the attempts that the worker was making."""
FAULTS = (*LOST, "stalled")


def calls(acts: list[Act]) -> dict[str, Act]:
    """The first `begin` of each call, by key. It has the call's run, step, tool and amount."""
    found: dict[str, Act] = {}
    for act in acts:
        if act.what == "begin":
            found.setdefault(act.key, act)
    return found


def in_effect(acts: list[Act]) -> list[Act]:
    """The first `begin` of each call whose effect has not been undone."""
    last = {act.key: act.what for act in acts if act.what in ("effect", "undo")}
    return [call for key, call in calls(acts).items() if last.get(key) == "effect"]
