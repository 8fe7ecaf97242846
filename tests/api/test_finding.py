"""Searching runs, and following a retry that somebody else started."""

from sagaplan.engine import events as e
from sagaplan.engine.values import Failure
from sagaplan.store import runs
from tests.api.desk import ECHO, MAIL, refusal
from tests.support.logs import record

GOALS = {
    "a-1": "Refund ÖZLEM IŞIK in İzmir",
    "b-2": "ПРОВЕРИТЬ счёт, 100% of it",
    "c-3": 'Cafe\u0301 on the Straße\nsays "ΟΔΟΣ" 退款',
    "d-4": None,
}
FOUND = {
    "özlem": ["a-1"],
    "ışık izmir": ["a-1"],
    "izmir   refund": ["a-1"],
    "refund счёт": [],
    "проверить": ["b-2"],
    "%": ["b-2"],
    "CAFÉ STRASSE": ["c-3"],
    '"οδος" 退款': ["c-3"],
    "nsays": [],
    "B-2 ": ["b-2"],
    "tool_failed": ["d-4"],
    " ": ["d-4", "c-3", "b-2", "a-1"],
}


async def test_a_search_finds_every_word_in_any_case_and_script(bare):
    for number, (run, goal) in enumerate(GOALS.items()):
        error = None if goal else Failure(code="TOOL_FAILED", message="No.")
        await bare.store.write(record, run, [ECHO], [e.RunEnded(status="failed", error=error)])
        await bare.store.write(runs.amend, run, goal=goal, created_at=number)

    async def search(**params):
        return [run["id"] for run in (await bare.get(None, "/v1/runs", params=params)).json()]

    assert {text: await search(search=text) for text in FOUND} == FOUND
    assert await search(search="n", limit=1) == ["c-3"]
    assert await search(search="n", limit=1, before="c-3") == ["a-1"]


async def test_the_requester_follows_but_does_not_steer_the_retries_of_their_run(desk):
    run = await desk.start("requester", MAIL)
    for _ in range(2):
        await run.cancel()
        await run.result()
        run = desk.run((await desk.post("root", f"/v1/runs/{run.id}/retry")).json()["id"])

    assert (await desk.get("requester", f"/v1/runs/{run.id}")).json()["actor"] == "root"
    assert len((await desk.get("requester", "/v1/runs")).json()) == 3
    assert refusal(await desk.post("requester", f"/v1/runs/{run.id}/cancel")) == (403, "FORBIDDEN")
    assert refusal(await desk.get("outsider", f"/v1/runs/{run.id}")) == (404, "UNKNOWN_RUN")
