"""Reading a part of a run costs as much as that part, and a shared value is loaded once."""

import pytest

from sagaplan import Actor
from sagaplan.engine import events as e
from sagaplan.errors import NotFound
from sagaplan.settings import Settings
from sagaplan.store import authorization, blobs, queries, requests
from sagaplan.store.core import Store
from sagaplan.store.views import ValueLimits
from tests.store.test_step_tree import PEOPLE, REFUSED, asked, done, started
from tests.support.logs import fetching, record

LARGE = {"text": "x" * 100_000}
EACH = {"id": "each", "tool": "count", "for_each": "${inputs.list}"}


@pytest.fixture
async def store(database_url):
    opened = await Store.open(Settings(database_url=database_url))
    yield opened
    opened.close()


def waiting(connection, run, items):
    """Record a run whose items all wait for approval, with the same large arguments."""
    pending = {}
    args = blobs.pack_value(LARGE, pending)
    log = [asked(f"each[{n}]", n).model_copy(update={"args": args, "tool": "count"}) for n in range(items)]
    record(connection, run, [EACH], [*started("each"), *log])
    blobs.put(connection, run, pending)


async def test_a_shared_value_is_loaded_once_and_given_whole_to_each_call(store):
    await store.write(waiting, "r", 30)

    with fetching(store) as by_view:
        view = await store.read(queries.view, "r")
    with fetching(store) as by_events:
        log = await store.read(queries.events, "r")

    assert [one.args for one in (*view.steps[1:], *view.approvals)] == [LARGE] * 60
    assert [event.data["args"] for event in log[2:]] == [LARGE] * 30
    assert 100_000 < by_view.bytes < 150_000
    assert 100_000 < by_events.bytes < 150_000


async def test_what_is_over_a_views_limits_says_so_and_can_be_read_alone(store):
    await store.write(waiting, "r", 3)

    view = await store.read(queries.view, "r", limits=ValueLimits(args=250_000, requests=150_000))

    assert [step.omitted for step in view.steps] == [[], [], [], ["args"]]
    assert [one.omitted for one in view.approvals] == [[], ["args"], ["args"]]
    assert view.steps[3].args == view.approvals[2].args == {"omitted_bytes": 100_011}
    assert (await store.read(queries.step_view, "r", "each[2]")).args == LARGE
    assert (await store.read(requests.open_request, "r", view.approvals[2].request)).args == LARGE


@pytest.mark.parametrize(
    "read",
    [
        lambda db, run: queries.step_view(db, run, "each[1]"),
        lambda db, run: requests.open_request(db, run, f"{1:016x}"),
        lambda db, run: requests.named(db, run, "each[1]"),
        lambda db, run: requests.named(db, run, f"{1:016x}"),
        lambda db, run: authorization.approvals(db, Actor(name="ana"), mine=False, offset=0, limit=1),
    ],
    ids=["step", "request", "request of a call", "request by id", "page of requests"],
)
async def test_reading_one_takes_no_more_rows_when_there_are_many(store, read):
    rows = []
    for run, items in (("few", 3), ("many", 60)):
        await store.write(waiting, run, items)
        with fetching(store) as fetched:
            assert await store.read(read, run)
        rows.append(fetched.rows)

    assert 0 < rows[1] <= rows[0] + 1


async def test_a_step_read_alone_is_as_the_whole_view_has_it(store):
    steps = [PEOPLE, {"id": "people_2", "task": "Look"}, EACH, {"id": "last", "tool": "mail"}]
    log = [
        *started("people", "people[0]", "people[1]", "people[10]", "people_2", "each", "each[1]"),
        *done("people[0].account", "people[1].account", "people_2/1.1", "each[0]"),
        asked("people[0].licence", 1),
        e.StepFailed(step="people[1].licence", error=REFUSED),
        e.StepCompensated(step="people[1].account"),
        e.AttentionNeeded(step="each[1]", error=REFUSED),
    ]
    await store.write(record, "r", steps, log)

    view = await store.read(queries.view, "r")

    assert [await store.read(queries.step_view, "r", step.id) for step in view.steps] == view.steps
    for unknown in ("people[7].account", "each[2]", "nobody", "a\0", "%"):
        with pytest.raises(NotFound):
            await store.read(queries.step_view, "r", unknown)
