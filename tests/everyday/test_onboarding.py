"""Forty people are onboarded, each in a saga of their own, whatever becomes of the worker."""

import asyncio
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from sagaplan import Client, Plan
from sagaplan.api.server import serving
from tests.everyday.company import HIRES, Company, toolbox

PLAN = Path(__file__).with_name("onboarding.yaml")
KINDS = ("account", "licence", "laptop")
EARLY = "p20"
"""The vendor calls back for this person before it answers the order."""
SEED = int(os.environ.get("ONBOARDING_SEED", "1"))


class Workers:
    """One worker at a time, which is killed in the middle of the chosen requests."""

    def __init__(self, queue, url, kills):
        self._command = [sys.executable, "-m", "tests.everyday.company", queue, url]
        self.kills, self.killed, self._requests = kills, 0, iter(range(10**6))
        self._start()

    def _start(self):
        self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, cwd=Path(__file__).parents[2])

    def on_request(self):
        if next(self._requests) in self.kills:
            self.killed += 1
            self.stop()
            self._start()

    def stop(self):
        self._process.kill()
        self._process.communicate()


def call_back(body):
    answer = httpx2.post(body["notify"], json={"parcel": f"for {body['name']}"}, trust_env=False, timeout=60)
    assert answer.status_code == 202, answer.text


@pytest.mark.timeout(700)
@pytest.mark.parametrize("kills", [0, pytest.param(5, marks=pytest.mark.slow)])
async def test_exactly_the_writes_of_those_who_fail_are_undone(settings, tools, monkeypatch, kills):
    assert len(PLAN.read_text().splitlines()) < 40
    company, callbacks = Company(), []
    company.refused = {("account", "p3"), ("licence", "p15"), ("laptop", "p31")}

    def on_request(action, body):
        if body.get("name") == EARLY and "notify" in body:
            call_back(body)
        elif "notify" in body:
            callbacks.append(vendor.submit(call_back, body))
        workers.on_request()

    company.on_request = on_request
    with company.serving() as url, ThreadPoolExecutor(4) as vendor:
        async with serving(settings, None) as api, await Client.connect(toolbox(tools.name, url)) as client:
            monkeypatch.setenv("SAGAPLAN_CALLBACK_URL", api)
            # One kill in each stretch of requests, so that two never overlap.
            rng = random.Random(SEED)
            workers = Workers(tools.name, url, {22 * part + rng.randrange(8) for part in range(kills)})
            try:
                run = await client.start(Plan.load(PLAN))
                async with asyncio.timeout(600):
                    async for event in run.events():
                        if event.type == "approval_requested":
                            decide = run.reject if event.args["account"] == "p7" else run.approve
                            await decide(event.request, by="dana")
                        elif event.type == "attention_needed":
                            # A kill cut off an attempt, so the refusal of the next proves nothing about it.
                            assert event.data["error"]["code"] == "REFUSED_BY_SERVICE"
                            await run.resolve(event.step, "fail", by="dana")
                view = await run.status()
                await asyncio.gather(*map(asyncio.wrap_future, callbacks))
            finally:
                workers.stop()

    onboarded = [hire["name"] for hire in HIRES if hire["name"] not in ("p3", "p7", "p15", "p31")]
    undone = [("account", "p15"), ("account", "p31"), ("account", "p7"), ("licence", "p31")]
    assert (view.status, workers.killed) == ("completed", kills)
    assert sorted(company.things.values()) == sorted((kind, name) for kind in KINDS for name in onboarded)
    assert sorted(company.did("removed")) == undone
    assert sorted(company.did("made")) == sorted([*company.things.values(), *undone])
    assert company.did("removed").index(("licence", "p31")) < company.did("removed").index(("account", "p31"))
    assert view.result["parcels"] == [f"for {name}" for name in onboarded]
    refused = "REFUSED_BY_SERVICE"
    assert view.result["left_out"] == [
        ["p3", refused],
        ["p7", "REJECTED"],
        ["p15", refused],
        ["p31", refused],
    ]
    failed = ["people[3].account", "people[7].licence", "people[15].licence", "people[31].laptop"]
    assert [item.error.step for item in view.failed_items] == failed
