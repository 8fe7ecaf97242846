import pytest

from sagaplan.llm.client import Model
from sagaplan.llm.exchange import Request, UsageCounter

QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is it dry in Oslo?"}]


@pytest.fixture
async def ask(model, monkeypatch):
    """Put one request to the scripted server. Calls with the same settings share a client, as in a worker."""
    clients = {}

    async def note(seconds):
        ask.pauses.append(seconds)

    async def ask(*history, tools=(), format=None, **settings):
        client = clients.setdefault(repr(settings), Model(model.settings(**settings)))
        return await client.ask(Request("task", [*QUESTION, *history], format, list(tools)), UsageCounter())

    ask.pauses = []
    monkeypatch.setattr("sagaplan.llm.client.sleep", note)
    yield ask
    for client in clients.values():
        await client.close()
