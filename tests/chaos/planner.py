"""A scripted planner. Workers reach it over loopback through the real model client, and it is no model."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from sagaplan.testing import Http, ScriptedModel
from tests.chaos import nesting
from tests.chaos.scenarios import Scenario, Step, amounts, planned

_OUTAGES = (Http(429, "Slow down", {"retry-after": "3"}), Http(503, "Restarting", {"retry-after": "5"}))
"""Each is too long to be waited out inside a worker."""


@contextmanager
def scripted_planner(scenarios: Mapping[str, Scenario]) -> Iterator[None]:
    """Serves the workers that are started inside the block. A run's goal is the name of its scenario.

    The first request about each scenario meets an outage.
    """
    errors: list[Exception] = []
    asked_about: set[str] = set()

    def answer(request: dict[str, Any]) -> dict[str, Any] | Http:
        prompt, first_draft = request["messages"][1]["content"], len(request["messages"]) == 2
        try:
            if (name := _section(prompt, "Goal")[0]) not in asked_about:
                asked_about.add(name)
                return _OUTAGES[len(asked_about) % len(_OUTAGES)]
            return _decide(scenarios[name], prompt, first_draft)
        except Exception as error:
            errors.append(error)
            raise

    with ScriptedModel(otherwise=answer) as server, patch.dict(os.environ, server.env):
        yield
    if errors:
        # A run takes this for a planner that is down and rolls back, which the audit would accept.
        raise RuntimeError("The scripted planner could not answer.") from errors[0]


def _decide(scenario: Scenario, prompt: str, first_draft: bool) -> dict[str, Any]:
    """Write again whatever has failed or not started, so that the run still makes each planned write once."""
    started = _data(prompt, "Steps so far")
    standing = [call for calls in _data(prompt, "Writes that stand") for call in calls]
    pending = [step for rest in _data(prompt, "Not yet started") if rest for step in rest["steps"]]
    if any(failure.get("step", "").startswith("last") for failure in _data(prompt, "The failure")):
        return {"action": "give_up", "reason": "It does not check out."}
    made = {planned(call["args"]["cents"]) for call in standing}
    names: dict[str, str] = {}
    steps = []
    for original in scenario.steps:
        tried = _versions(original, started)
        if alive := [step for step in tried if step.get("status") not in ("failed", "unknown", "skipped")]:
            names[original["id"]] = alive[-1]["id"]
            continue
        if not (step := next(iter(_versions(original, pending)), None)):
            step = _replacement(original, len(tried), made)
            step = nesting.plain_block(step) if original["id"] in scenario.rewritten else step
        names[original["id"]] = step["id"]
        steps.append(step | {"after": [names[name] for name in original["after"]]})
    if not steps:
        return {"action": "continue"}
    if scenario.planner_repeats and first_draft and standing:
        steps.append({"id": f"again{len(started)}", "tool": standing[0]["tool"], "args": standing[0]["args"]})
    return {"action": "replan", "reasoning": "Go round what failed.", "steps": steps}


def _versions(original: Step, steps: list[Step]) -> list[Step]:
    return [step for step in steps if step["id"].partition("_")[0] == original["id"]]


def _replacement(original: Step, number: int, made: set[int]) -> Step:
    """The same work under a new id, with no trouble and without the items that are made."""
    step = original | {"id": f"{original['id']}_{number}"}
    if amounts(step):
        step["args"] = step["args"] | {"trouble": "none"}
    if "for_each" in step:
        step["for_each"] = [cents for cents in step["for_each"] if cents not in made]
    return step


def _section(prompt: str, title: str) -> list[str]:
    found = re.search(rf"^# {title}\n(.*?)(?:\n\n|\Z)", prompt, re.MULTILINE | re.DOTALL)
    return found[1].splitlines() if found else []


def _data(prompt: str, title: str) -> list[Any]:
    lines = [line.removeprefix("<data>").removesuffix("</data>") for line in _section(prompt, title)]
    return [json.loads(line) for line in lines if line != "Nothing."]
