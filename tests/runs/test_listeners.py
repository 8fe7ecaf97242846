"""Notifications outlast an outage, and hold no run up."""

import asyncio
from urllib.parse import parse_qs, urlsplit

from sagaplan import Plan, ToolError, Worker
from sagaplan.store import deliveries, tables
from tests.support.fixtures import step, until


class Chat:
    def __init__(self, tools, *types):
        self.down, self.heard = True, asyncio.Queue()
        tools.on(*types)(self.post)
        tools.read(name="nothing")(lambda: None)

    async def post(self, event):
        if self.down:
            raise ConnectionError("The chat is down.")
        self.heard.put_nowait(event)


async def note_on(run, words):
    while not (notes := [note for note in (await run.status()).notes if words in note]):
        await asyncio.sleep(0.1)
    return notes[0]


async def test_another_worker_delivers_in_order_after_the_run_has_ended(client, tools, monkeypatch):
    monkeypatch.setenv("SAGAPLAN_PUBLIC_URL", "https://ops.example/sagaplan/")
    chat = Chat(tools, "approval_requested", "step_done", "run_ended")
    async with Worker(tools, grace=0):
        run = await client.start(Plan(steps=[step("it", "nothing", approval=True)]))
        asked = await until(run, "approval_requested")
        note = await note_on(run, "listener post")
        assert "will be called again" in note and "The chat is down." in note
        await run.approve("it")
        assert (await run.result()).status == "completed"
        await note_on(run, "and 2 more")
    chat.down = False
    # The worker may have stopped during a try, which keeps other workers off for a while.
    at_once = tables.deliveries.update().where(tables.deliveries.c.run == run.id).values(due_at=1)
    await client._session.store.write(lambda connection: connection.execute(at_once))
    async with Worker(tools, grace=0):
        heard = [await chat.heard.get() for _ in range(3)]
        while (await run.status()).notes:
            await asyncio.sleep(0.1)
    assert [event.type for event in heard] == ["approval_requested", "step_done", "run_ended"]
    page, _, card = heard[0].link.partition("#")
    assert (page, heard[0].link) == ("https://ops.example/sagaplan/", asked.link)
    assert parse_qs(urlsplit(card).query) == {"run": [run.id], "request": [asked.request]}


async def test_an_event_is_given_up_in_the_end_and_the_run_says_so(start, tools, monkeypatch):
    monkeypatch.setattr(deliveries, "GIVE_UP_SECONDS", 0)
    Chat(tools, "run_ended")
    run = await start([step("it", "nothing")])
    assert "The chat is down." in await note_on(run, "not be tried again")


async def test_a_listener_that_refuses_an_event_gets_the_next(start, tools):
    heard = asyncio.Queue()
    tools.read(name="nothing")(lambda: None)

    @tools.on("step_done", "run_ended")
    async def picky(event):
        heard.put_nowait(event.type)
        if event.type == "step_done":
            raise ToolError("No such channel.")

    run = await start([step("it", "nothing")])
    assert [await heard.get() for _ in range(2)] == ["step_done", "run_ended"]
    assert "No such channel." in await note_on(run, "not be tried again")
