"""Starting, reading, following and steering runs."""

from tests.api.desk import ECHO, MAIL, PAY, events_of, refusal


async def test_a_run_reads_as_in_python_and_starts_once(desk):
    plan = "inputs: {who: {type: string}}\nsteps:\n- {id: echo, tool: echo, args: {text: '${inputs.who}'}}\n"
    name = f"问候:{desk.tools.name}"
    body = {"plan": plan, "inputs": {"who": "世界"}, "id": name}

    first = await desk.post("requester", "/v1/runs", body)
    view = await desk.run(name).result()

    expected = view.model_dump(mode="json")
    assert (view.actor, view.step("echo").result) == ("requester", "世界")
    assert (await desk.get("requester", first.headers["location"])).json() == expected
    assert (await desk.post("requester", "/v1/runs", body)).json() == expected
    assert (await desk.get("requester", f"/v1/runs/{name}/steps/echo")).json() == expected["steps"][0]
    assert (await desk.get("requester", f"/v1/runs/{name}/revisions")).json()[0]["source"] == "given"


async def test_runs_are_paged_and_filtered(bare):
    await bare.hire()
    r0, r1, r2, r3 = [
        (await bare.start(who, ECHO, plan={"goal": f'Refund "{number}0%" 退款'})).id
        for number, who in enumerate(["requester", "approver", "requester", "requester"])
    ]

    async def ids(who="root", **params):
        return [run["id"] for run in (await bare.get(who, "/v1/runs", params=params)).json()]

    first = await bare.get("requester", "/v1/runs?limit=2")
    second = await bare.get("requester", first.links["next"]["url"])
    assert [run["id"] for run in first.json() + second.json()] == [r3, r2, r0]
    assert not second.links
    assert await ids(actor="approver") == await ids(search='refund "10%" 退') == [r1]
    assert await ids("requester", id=[r0, r1], status=["queued", "failed"]) == [r0]
    assert await ids(status="failed") == await ids(queue="other") == await ids(search="R_fund") == []


async def test_a_bad_plan_gets_every_problem_and_no_run(bare):
    steps = [{"id": "a", "tool": "ecko"}, {"id": "b", "tool": "echo", "args": {"text": "${c}"}, "colour": 1}]

    started = await bare.post(None, "/v1/runs", {"plan": {"steps": steps}})
    checked = (await bare.post(None, "/v1/check", {"plan": {"steps": steps}})).json()

    assert refusal(started) == (422, "INVALID_PLAN")
    assert started.json()["details"]["problems"] == checked["problems"]
    assert {one["path"] for one in checked["problems"]} == {
        "steps[0].tool",
        "steps[1].colour",
        "steps[1].args.text",
    }
    assert (await bare.post(None, "/v1/check", {"plan": {"steps": [PAY]}})).json()["dry_run"][
        "no_return"
    ] == ["pay"]
    assert (await bare.get(None, "/v1/runs")).json() == []


async def test_events_resume_exactly_across_a_restart(desk):
    run = await desk.start("requester", ECHO | {"args": {"text": "a\n\nb\u2028c"}}, PAY | {"after": "echo"})
    path = f"/v1/runs/{run.id}/events"
    await run.wait()

    async with desk.stream("requester", path) as response:
        stream = events_of(response)
        heard = [await anext(stream)]
        await desk.serve()
        # A stream that was cut off, and not ended, would raise here.
        heard += [event async for event in stream]
    async with desk.stream(
        "requester", f"{path}?after=0", {"Last-Event-ID": str(heard[-1]["number"])}
    ) as response:
        await desk.post("approver", f"/v1/runs/{run.id}/approve", {"request": "pay"})
        heard += [event async for event in events_of(response)]

    assert heard == [event.model_dump(mode="json") async for event in run.events()]
    assert heard[-1]["type"] == "run_ended"
    async with desk.stream("requester", path) as response:
        assert [event async for event in events_of(response)] == heard
    assert (await desk.get("requester", f"{path}?after={len(heard)}")).status_code == 204


async def test_edits_batches_answers_and_resolutions_take_effect(desk):
    ask = {"id": "ask", "ask": "How many?", "returns": {"type": "integer"}}
    each = MAIL | {"for_each": ["a", "b", "c"], "args": {"text": "${item}"}}
    ship = {"id": "ship", "tool": "ship", "after": ["pay", "ask", "mail"]}
    run = await desk.start("requester", PAY, ask, each, ship, plan={"result": "${ask}"})
    asked = {request.step: request.request for request in (await run.wait()).approvals}

    async def act(who, verb, **body):
        return await desk.post(who, f"/v1/runs/{run.id}/{verb}", body)

    assert len((await desk.get("root", "/v1/approvals?offset=3&limit=3")).json()) == 2
    assert refusal(await act("approver", "approve", request="0" * 16)) == (409, "STALE_REQUEST")
    unfit = await act("approver", "approve", request=asked["pay"], args={"cents": "lots"})
    assert refusal(unfit) == (422, "INVALID_ARGUMENTS")
    await act("approver", "approve", request=asked["pay"], args={"cents": 10})
    assert refusal(await act("approver", "approve", request=asked["pay"])) == (409, "STALE_REQUEST")
    await act("requester", "approve", request=[asked["mail[0]"], asked["mail[2]"]])
    assert [request.step for request in (await run.status()).approvals] == ["mail[1]"]
    await act("requester", "approve", request="mail")
    assert refusal(await act("requester", "answer", request="ask", value="few")) == (422, "INVALID_ANSWER")
    await act("requester", "answer", request="ask", value=3)
    async for event in run.events():
        if event.type == "attention_needed":
            await act("requester", "resolve", step="ship", action="done")

    assert sorted(desk.effects) == [("mail", "a"), ("mail", "b"), ("mail", "c"), ("pay", "Acme", 10)]
    assert [event.data["by"] async for event in run.events() if event.type == "resolution"] == ["requester"]


async def test_a_cancelled_run_is_retried_and_a_rejection_stops_it(desk):
    run = await desk.start("requester", MAIL)
    await run.wait()

    assert (await desk.post("root", f"/v1/runs/{run.id}/cancel", {"reason": "too late"})).status_code == 202
    assert (await run.result()).error.message == "Cancelled by root: too late"
    assert (
        await desk.post("requester", f"/v1/runs/{run.id}/retry", {"id": f"{run.id}-2"})
    ).status_code == 201
    assert refusal(await desk.post("requester", f"/v1/runs/{run.id}/retry")) == (409, "ALREADY_RETRIED")
    again = desk.run(f"{run.id}-2")
    await again.wait()
    await desk.post("requester", f"/v1/runs/{again.id}/reject", {"request": "mail", "reason": "no"})

    assert (await again.result()).error.message == "Rejected by requester: no"
    assert desk.effects == []


async def test_a_file_is_saved_and_never_shown_whatever_its_name(desk):
    name = '../报告"\r\nSet-Cookie: a=b;.html'
    run = await desk.start("requester", {"id": "report", "tool": "report", "args": {"name": name}})
    own = await desk.start("outsider", ECHO)
    file = (await run.result()).step("report").result["file"]

    response = await desk.get("requester", f"/v1/runs/{run.id}/files/{file}")

    assert response.text == "<script>alert(1)</script>"
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["x-content-type-options"] == "nosniff"
    assert response.headers["content-disposition"] == (
        'attachment; filename="______Set-Cookie_ a_b_.html"; '
        "filename*=UTF-8''_%E6%8A%A5%E5%91%8A%22__Set-Cookie%3A%20a%3Db%3B.html"
    )
    assert refusal(await desk.get("outsider", f"/v1/runs/{own.id}/files/{file}")) == (404, "NOT_FOUND")
