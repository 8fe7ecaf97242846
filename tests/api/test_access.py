"""Who may do what."""

import logging

import pytest

from sagaplan import Approval
from sagaplan.errors import SetupError
from sagaplan.store import tokens
from tests.api.desk import ECHO, MAIL, PAY, events_of, refusal

PUBLIC = {"/healthz", "/readyz", "/callbacks/{token}"}
RUN = "/v1/runs/{run}"
BOOKS = {"plan": {"steps": [{"id": "books", "tool": "books"}]}}

# Each route, with a body, and its status for someone who may not see the run and for its approver.
WRONG_ROLE = {
    f"GET {RUN}": (None, 404, 200),
    f"GET {RUN}/steps/{{step}}": (None, 404, 200),
    f"GET {RUN}/requests/{{request}}": (None, 404, 200),
    f"GET {RUN}/requests/{{request}}/details": (None, 404, 200),
    f"GET {RUN}/calls/{{call}}": (None, 404, 200),
    f"POST {RUN}/forecast": ({"choice": "cancel"}, 404, 200),
    f"POST {RUN}/edit": ({"request": "mail", "args": {"text": "other"}}, 404, 403),
    f"GET {RUN}/revisions": (None, 404, 200),
    f"GET {RUN}/events": (None, 404, 200),
    f"GET {RUN}/files/{{file}}": (None, 404, 200),
    f"POST {RUN}/approve": ({"request": "mail"}, 404, 403),
    f"POST {RUN}/reject": ({"request": "mail"}, 404, 403),
    f"POST {RUN}/answer": ({"request": "ask", "value": "yes"}, 404, 403),
    f"POST {RUN}/resolve": ({"step": "pay", "action": "done"}, 404, 403),
    f"POST {RUN}/send": ({"step": "pay"}, 404, 403),
    f"POST {RUN}/cancel": (None, 404, 403),
    f"POST {RUN}/retry": (None, 404, 403),
    "POST /v1/runs": (BOOKS, 422, 422),
    f"GET {RUN}/plan": (None, 404, 200),
    "POST /v1/schedules": ({"name": "daily", "goal": "Report", "cron": "0 9 * * *"}, 403, 403),
    "GET /v1/schedules/{name}": (None, 404, 404),
    "DELETE /v1/schedules/{name}": (None, 404, 404),
    **{f"POST /v1/schedules/{{name}}/{verb}": (None, 404, 404) for verb in ("pause", "resume", "trigger")},
    "GET /metrics": (None, 403, 403),
}
# These answer everyone, each with no more than their roles allow.
NARROWED = {"GET /v1/runs", "GET /v1/approvals", "GET /v1/tools", "POST /v1/check"}
NARROWED |= {"POST /v1/approvals/history", "GET /v1/playbooks", "GET /v1/schedules"}
FOR_ALL = {"GET /v1/me", "GET /v1/models", "POST /v1/chat/completions"}


async def routes_of(desk):
    paths = (await desk.get(None, "/openapi.json")).json()["paths"]
    return {f"{method.upper()} {path}" for path in paths.keys() - PUBLIC for method in paths[path]}


async def test_every_route_refuses_no_token_and_the_wrong_role(desk, caplog):
    caplog.set_level(logging.DEBUG)
    await desk.serve()
    report = {"id": "report", "tool": "report", "args": {"name": "a.txt"}}
    run = await desk.start("requester", report, PAY, MAIL, {"id": "ask", "ask": "Well?"})
    before = await run.wait()
    places = {"run": run.id, "step": "pay", "call": "pay", "file": before.step("report").result["file"]}
    places |= {"request": before.approvals[0].request, "name": "daily"}
    assert await routes_of(desk) == {*WRONG_ROLE, *NARROWED, *FOR_ALL}

    for route in await routes_of(desk):
        method, path = route.format(**places).split()
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            response = await desk.call(None, method, path, headers, content="{")
            assert refusal(response) == (401, "UNAUTHENTICATED"), route
    for route, (body, *statuses) in WRONG_ROLE.items():
        method, path = route.format(**places).split()
        for who, status in zip(("outsider", "approver"), statuses, strict=True):
            response = await desk.call(who, method, f"{path}?follow=false", json=body)
            assert response.status_code == status, (route, who, response.text)

    async def listed(who, path, key):
        return {one[key] for one in (await desk.get(who, path)).json()}

    assert (
        await listed("outsider", "/v1/runs", "id")
        == await listed("outsider", "/v1/approvals", "run")
        == set()
    )
    assert await listed("approver", "/v1/runs", "id") == await listed("root", "/v1/runs", "id") == {run.id}
    assert await listed("approver", "/v1/approvals?mine=true", "step") == {"pay"}
    assert await listed("root", "/v1/approvals?mine=true", "step") == {"mail", "ask"}
    assert await listed("requester", "/v1/tools", "name") - await listed("root", "/v1/tools", "name") == {
        "books"
    }
    assert (await desk.post("outsider", "/v1/check", BOOKS)).json()["problems"][0]["code"] == "FORBIDDEN"
    assert "sagaplan_open_runs" in (await desk.get("root", "/metrics")).text
    assert (await run.status()).last_event == before.last_event
    assert desk.effects == []
    assert any(record.name == "uvicorn.access" for record in caplog.records)
    assert not any(secret in caplog.text for secret in desk.secrets.values())


async def test_a_gate_is_for_its_roles_and_one_without_for_the_requester_and_admins(desk):
    run = await desk.start("requester", PAY, MAIL, MAIL | {"id": "second"})
    await run.wait()
    approve = f"/v1/runs/{run.id}/approve"

    for who in ("root", "requester"):
        assert refusal(await desk.post(who, approve, {"request": "pay"})) == (403, "FORBIDDEN")
    assert refusal(await desk.post("approver", approve, {"request": ["pay", "mail"]})) == (403, "FORBIDDEN")
    for claim in ({"by": "approver"}, {"roles": ["finance"]}):
        assert refusal(await desk.post("root", approve, {"request": "pay"} | claim)) == (422, "BAD_INPUT")
    assert desk.effects == []

    deciders = {"pay": "approver", "mail": "requester", "second": "root"}
    for step, who in deciders.items():
        assert (await desk.post(who, approve, {"request": step})).json()["outcome"] == "accepted"
    assert (await run.result()).status == "completed"
    assert {
        event.step: event.data["by"] async for event in run.events() if event.type == "decision"
    } == deciders

    await desk.hire({"approver": []})
    assert [one["id"] for one in (await desk.get("approver", "/v1/runs")).json()] == [run.id]


async def test_nothing_reveals_or_reads_anothers_run(desk, model):
    private = await desk.start("requester", ECHO, id=f"{desk.tools.name}-march")
    shared = await desk.start("requester", PAY, follows=private.id)
    await shared.wait()
    near = private.id.replace("march", "marcx")

    hidden = await desk.get("outsider", f"/v1/runs/{private.id}")
    absent = await desk.get("outsider", f"/v1/runs/{near}")
    assert hidden.text == absent.text.replace("marcx", "march")
    assert refusal(await desk.get("outsider", f"/v1/runs?before={private.id}")) == (404, "UNKNOWN_RUN")

    same, other = [
        await desk.post("outsider", "/v1/runs", {"plan": {"steps": [step]}, "id": private.id})
        for step in (ECHO, MAIL)
    ]
    assert refusal(same) == (409, "RUN_ID_TAKEN")
    assert same.text == other.text
    assert "requester" not in same.text

    for who, follows in (("outsider", private.id), ("outsider", near), ("approver", shared.id)):
        response = await desk.post(who, "/v1/runs", {"goal": "What did it do?", "follows": follows})
        assert refusal(response) == (404, "UNKNOWN_RUN")
        assert "Did you mean" not in response.text
    assert model.requests == []


async def test_the_metrics_role_reads_metrics_and_sees_no_run(bare):
    run = await bare.start(None, ECHO)
    await bare.hire({"prometheus": ["metrics"]})

    assert "sagaplan_open_runs" in (await bare.get("prometheus", "/metrics")).text
    assert refusal(await bare.get("prometheus", f"/v1/runs/{run.id}")) == (404, "UNKNOWN_RUN")


async def test_a_retry_has_the_callers_present_roles(desk):
    run = await desk.start("requester", *BOOKS["plan"]["steps"])
    assert (await run.result()).error.code == "TOOL_FAILED"
    await desk.hire({"requester": []})

    again = await desk.run((await desk.post("requester", f"/v1/runs/{run.id}/retry")).json()["id"]).result()

    assert (again.retry_of, again.error.code) == (run.id, "INVALID_PLAN")
    assert "clerk" in again.error.message


async def test_with_no_tokens_only_this_machines_own_page_is_answered(bare):
    await bare.serve(local_roles=["finance"])
    me = (await bare.get(None, "/v1/me", headers={"Origin": bare.url})).json()
    assert (me["roles"], me["authenticated"]) == (["admin", "finance"], False)

    foreign = [{"Origin": origin} for origin in ("http://page.test", "null", "http://127.0.0.1:1")]
    foreign += [{"Host": host} for host in ("page.test", "127.0.0.1.page.test", "localhost.page.test:80")]
    for headers in foreign:
        response = await bare.post(None, "/v1/runs", {"goal": "Pay me"}, headers=headers)
        assert refusal(response) == (403, "FOREIGN_ORIGIN")
    assert (await bare.get(None, "/v1/runs")).json() == []

    with pytest.raises(SetupError, match="sagaplan token add"):
        await bare.serve(host="0.0.0.0")


async def test_tokens_take_effect_at_once_and_the_server_never_falls_open(bare):
    run = await bare.start(None, ECHO)
    path = f"/v1/runs/{run.id}/events"

    async with bare.stream(None, path) as response:
        await bare.hire({"root": ["admin"]})
        assert [event async for event in events_of(response)] == []
    assert refusal(await bare.get(None, "/v1/runs")) == (401, "UNAUTHENTICATED")
    assert (await bare.get("root", "/v1/runs", headers={"Host": "team.test"})).status_code == 200

    async with bare.stream("root", path) as response:
        await bare.store.write(tokens.revoke, "root")
        assert [event async for event in events_of(response)] == []
    for who in ("root", None):
        assert refusal(await bare.get(who, "/v1/runs")) == (401, "UNAUTHENTICATED")
    with pytest.raises(SetupError, match="no tokens"):
        await bare.serve(host="0.0.0.0")


async def test_a_named_person_sees_and_decides_and_the_requester_cannot(desk):
    @desk.tools.write(approval=Approval(by=lambda args: args["managers"], not_requester=True))
    def grant(managers: list[str]) -> None:
        desk.effects.append("granted")

    @desk.tools.write(approval=Approval(not_requester=True))
    def grant_all() -> None:
        desk.effects.append("granted all")

    await desk.serve()
    named = {"id": "named", "tool": "grant", "args": {"managers": ["requester", "OUTSIDER"]}}
    run = await desk.start("requester", named, {"id": "any", "tool": "grant_all"})
    await run.wait()

    async def inbox(who):
        return [one["step"] for one in (await desk.get(who, "/v1/approvals?mine=true")).json()]

    async def approve(who, request):
        return (await desk.post(who, f"/v1/runs/{run.id}/approve", {"request": request})).status_code

    assert [await inbox(who) for who in ("requester", "outsider", "root")] == [[], ["named"], ["any"]]
    assert [await approve(who, "named") for who in ("approver", "requester", "root")] == [404, 403, 403]
    assert [await approve(who, "any") for who in ("requester", "outsider")] == [403, 403]
    assert desk.effects == []
    assert [await approve("outsider", "named"), await approve("root", "any")] == [200, 200]
    await run.result()
    assert sorted(desk.effects) == ["granted", "granted all"]
