"""Searching runs, and following a retry that somebody else started."""

from sagaplan.engine import events as e
from sagaplan.engine.values import Failure
from sagaplan.store import runs
from tests.api.desk import ECHO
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
