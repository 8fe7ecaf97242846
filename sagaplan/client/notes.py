"""What holds a run's steps up, other than a person, in words."""

import shlex
from collections import defaultdict

from sagaplan.engine.ids import CallPath
from sagaplan.messages import MODEL_WAIT
from sagaplan.store.deliveries import Delivery
from sagaplan.store.views import RunView, StepView


def of_attempts(view: RunView) -> list[str]:
    return [
        f"{step.id}: {last.message}"
        for step in view.steps
        for last in step.failed_attempts[-1:]
        if last.code == "STILL_RUNNING" or (last.code == MODEL_WAIT and step.status == "running")
    ]


def of_waits(view: RunView) -> list[str]:
    """A note for each step of the plan that waits for a lock or a callback, however many items it has."""
    alike: defaultdict[tuple[str, str], list[StepView]] = defaultdict(list)
    for step in view.steps:
        if step.awaits:
            alike[CallPath.parse(step.id).name_in_plan, step.awaits].append(step)
    notes = []
    for (name, awaits), (first, *others) in alike.items():
        note = f"{first.id} waits for a {'lock' if awaits == 'lock' else 'value'}: {first.waits_for}"
        note = note if note.endswith((".", "?", "!")) else f"{note}."
        if others:
            note += f" {name} has {len(others):,} more waiting."
        if awaits == "callback":
            note += f" To send it yourself: {send_command(view.id, first.id)}"
        notes.append(note)
    return notes


def of_deliveries(deliveries: list[Delivery]) -> list[str]:
    """A note for each listener that has missed events of the run, or is missing them now."""
    alike: defaultdict[tuple[str, bool], list[Delivery]] = defaultdict(list)
    for delivery in deliveries:
        alike[delivery.listener, delivery.due_at is not None].append(delivery)
    notes = []
    for (listener, again), (first, *others) in alike.items():
        events = f"event {first.event}" + (f" and {len(others):,} more" if others else "")
        if first.error:
            outlook = "It will be called again." if again else "It will not be tried again."
            notes.append(f"Delivery of {events} to the listener {listener} failed. {outlook} {first.error}")
    return notes


def of_rates(view: RunView, waits: dict[str, tuple[str, str]]) -> list[str]:
    """A note for each tool whose rate holds calls back."""
    under_way = {step.id for step in view.steps if step.status in ("running", "compensating")}
    alike: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for call, limit in waits.items():
        if call in under_way:
            alike[limit].append(call)
    return [
        f"{first} waits for its turn, because {tool!r} has a rate limit of {rate}."
        + (f" The run has {len(others):,} more waiting for that." if others else "")
        for (tool, rate), (first, *others) in alike.items()
    ]


def send_command(run: str, call: str) -> str:
    return shlex.join(["sagaplan", "send", run, call, "VALUE"])
