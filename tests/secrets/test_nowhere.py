"""A secret's text reaches the tools that take it, and is nowhere else."""

import asyncio
import json
import logging
import subprocess
import sys

import httpx2
from pydantic import SecretStr
from sqlalchemy import select

from sagaplan import Client, Plan, Worker
from sagaplan.api.server import serving
from sagaplan.plan.sealed import MASK, OPENING
from sagaplan.settings import Settings
from sagaplan.store import tables
from tests.support.fixtures import history, step, until

GIVEN, EDITED, BY_HAND, MADE = "g1ven-as-input", "ed1ted-by-approver", "typed-1n-by-hand", 'made/by "tool"'
TEXTS = [GIVEN, EDITED, BY_HAND, "made/by", "t0ken-bytes", "0ld-passw0rd", "unty9ed-key"]
FALLBACK = {"tool": "set_password", "args": {"user": "ada", "password": "${inputs.password}"}}
PLAN = Plan(
    inputs={"password": {"type": "string", "secret": True, "maxLength": 20}},
    steps=[
        step("new", "issue"),
        step("in", "sign_in", {"login": "${item}", "token": "${new.token}"}, for_each="${new.logins}"),
        step(
            "set",
            "set_password",
            {"user": "nobody", "password": "${inputs.password}"},
            after="in",
            fallback=FALLBACK,
        ),
        step("verify", "verify", after="set"),
        step("rotate", "rotate", {"key": "${set.password}"}, after="verify"),
        step("use", "use", {"key": "${rotate}"}),
    ],
    result={"login": "${set}"},
)


async def cli(*words):
    command = [sys.executable, "-m", "sagaplan", *words]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    return done.stdout + done.stderr


async def next_request(run, after=0):
    return await until(run, "approval_requested", "set", after=after)


def whole_store(connection):
    rows = (row for table in tables.metadata.sorted_tables for row in connection.execute(select(table)))
    return "".join(repr(tuple(row)) for row in rows)


def found(texts, documents):
    """Each of these texts that is in a document, with what comes before it."""
    return [
        one[max(0, at - 300) : at + 20] for text in texts for one in documents if (at := one.find(text)) >= 0
    ]


async def test_no_secret_is_stored_logged_prompted_or_shown(
    settings, database_url, tools, world, model, monkeypatch, caplog, tmp_path
):
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    monkeypatch.setenv("SAGAPLAN_SECRET_KEY", "k" * 32)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    shown = []
    tools.on("step_done", "decision")(lambda event: shown.append(repr(event)))
    async with (
        await Client.connect(tools) as client,
        Worker(tools, grace=0),
        serving(Settings.load(), tools) as url,
        httpx2.AsyncClient(base_url=url, trust_env=False) as http,
    ):
        started = await http.post("/v1/runs", json={"plan": PLAN.document(), "inputs": {"password": GIVEN}})
        first = client.run(started.json()["id"])
        asked = await next_request(first)
        assert (asked.data["args"]["password"], asked.data["prepared"]) == (MASK, MASK)
        shown += [started.text, (await http.get("/v1/approvals")).text]
        # The command has no toolbox here. The edit holds for the fallback too.
        shown.append(await cli("approve", first.id, "set", "--arg", f"password={EDITED}"))
        degraded = await until(first, "step_degraded", "set")
        await next_request(first, degraded.number)
        await first.approve("set", args={"user": "bo", "password": MASK})
        assert (await first.result()).error.step == "verify"
        assert [one for one in world.seen if one[0] != "gate"] == [
            ("sign_in", MADE, b"t0ken-bytes"),
            ("set", "bo", EDITED),
            ("restore", EDITED, EDITED, "0ld-passw0rd"),
        ]
        assert {one[1] for one in world.seen if one[0] == "gate"} == {GIVEN, EDITED}

        world.broken = False
        second = await first.retry()
        await next_request(second)
        await second.approve("set", args={"user": "ada"})
        await until(second, "attention_needed", "rotate")
        await second.resolve("rotate", "done", result=BY_HAND)
        view = await second.result()
        assert view.result == {"login": {"user": "ada", "password": MASK}}
        assert world.seen[-2:] == [("set", "ada", GIVEN), ("use", BY_HAND)]

        world.broken = True
        model.add(
            {"steps": [step("made", "untyped"), step("verify", "verify", after="made")]},
            {"action": "replan", "steps": [step("again", "use", {"key": MASK})]},
            {
                "action": "replan",
                "steps": [
                    step("a", "use", {"key": "${inputs.key}"}),
                    step("b", "use", {"key": "${made.key}"}, after="a"),
                ],
                "result": "ok",
            },
        )
        model.otherwise = {"action": "respond", "answer": "Done.", "citations": []}
        third = await client.start("Use the key.", inputs={"key": SecretStr(GIVEN)}, follows=second)
        assert (await third.result()).status == "completed"
        assert world.seen[-2:] == [("use", GIVEN), ("use", "unty9ed-key")]

        kept = [await client._session.store.read(whole_store)]
        for run in (first, second, third):
            executions = await history(client, run)
            kept += [repr(event.SerializeToString()) for events in executions for event in events]
            shown += [repr(await run.status()), *[repr(event) async for event in run.events()]]
            for path in ("", "/events", "/revisions", "/steps/set" if run is not third else "/steps/a"):
                shown.append((await http.get(f"/v1/runs/{run.id}{path}")).raise_for_status().text)
        shown += await asyncio.gather(cli("status", first.id), cli("status", second.id, "--json"))
    # Temporal's own debug log has whole payloads, as its history does.
    kept.append(caplog.text)
    shown += [one.getMessage() for one in caplog.records if not one.name.startswith("temporalio")]
    shown.append(json.dumps(model.requests))

    assert f"Refusing {MASK}" in caplog.text and f"?key={MASK}" in caplog.text
    assert OPENING in kept[0] and OPENING in "".join(kept[1:-1]) and MASK in model.prompt(0)
    assert found(TEXTS, kept) == []
    assert found([*TEXTS, OPENING], shown) == []
