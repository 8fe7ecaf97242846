"""A small shop behind a real server, and the people who use it."""

import json
from contextlib import AsyncExitStack

import httpx2

from sagaplan import Approval, File, Toolbox, ToolError, Worker
from sagaplan.api.server import serving
from sagaplan.client.run import Run
from sagaplan.client.session import Session
from sagaplan.store import tokens
from sagaplan.store.core import Store

PEOPLE = {"root": ["admin"], "requester": ["clerk"], "approver": ["finance"], "outsider": ["Finance", "fin"]}

ECHO = {"id": "echo", "tool": "echo", "args": {"text": "hello"}}
PAY = {"id": "pay", "tool": "pay", "args": {"payee": "Acme", "cents": 9000}}
MAIL = {"id": "mail", "tool": "mail", "args": {"text": "hello"}}


def declare(tools: Toolbox, effects: list) -> None:
    @tools.read
    def echo(text: str) -> str:
        """Say it back."""
        return text

    @tools.read
    def report(name: str) -> File:
        """Make a file."""
        return File(name, "<script>alert(1)</script>", "text/html")

    @tools.read(roles=["clerk"])
    def books() -> int:
        """Fail, for clerks only."""
        raise ToolError("The books are closed.")

    @tools.write(approval=Approval(roles=["finance"]))
    def pay(payee: str, cents: int) -> str:
        """Pay someone."""
        effects.append(("pay", payee, cents))
        return payee

    @pay.prepare
    def preview(ctx) -> dict:
        return {"balance_after": 10_000 - ctx.args["cents"]}

    @tools.write
    def mail(text: str) -> str:
        """Send mail, which cannot be undone."""
        effects.append(("mail", text))
        return "sent"

    @tools.write(approval=False)
    def ship() -> str:
        """End with an unknown outcome."""
        raise ConnectionError("The line dropped.")


class Desk:
    def __init__(self, settings, tools: Toolbox, stack: AsyncExitStack) -> None:
        self.settings, self.tools, self.stack = settings, tools, stack
        self.effects, self.secrets = [], {}
        self.server = AsyncExitStack()
        declare(tools, self.effects)

    async def open(self) -> None:
        self.store = await Store.open(self.settings)
        self.session = Session(self.settings, self.store)
        self.stack.push_async_callback(self.session.close)
        self.http = await self.stack.enter_async_context(httpx2.AsyncClient(timeout=60, trust_env=False))
        self.stack.push_async_callback(self.server.aclose)
        await self.serve()

    async def serve(self, **options) -> None:
        """Start the server, in place of the one that runs."""
        await self.server.aclose()
        self.url = await self.server.enter_async_context(serving(self.settings, self.tools, **options))

    async def work(self) -> None:
        await self.stack.enter_async_context(Worker(self.tools, grace=0, settings=self.settings))

    async def hire(self, people=PEOPLE) -> None:
        for name, roles in people.items():
            _, self.secrets[name] = await self.store.write(tokens.add, name, roles)

    def headers(self, who):
        return {"Authorization": f"Bearer {self.secrets[who]}"} if who else {}

    async def call(self, who, method, path, headers=None, **more):
        return await self.http.request(
            method, self.url + path, headers=self.headers(who) | (headers or {}), **more
        )

    async def get(self, who, path, **more):
        return await self.call(who, "GET", path, **more)

    async def post(self, who, path, body=None, **more):
        return await self.call(who, "POST", path, json=body, **more)

    def stream(self, who, path, headers=None):
        return self.http.stream("GET", self.url + path, headers=self.headers(who) | (headers or {}))

    async def start(self, who, *steps, plan=None, **options) -> Run:
        response = await self.post(who, "/v1/runs", {"plan": {"steps": steps, **(plan or {})}, **options})
        assert response.status_code == 201, response.text
        return self.run(response.json()["id"])

    def run(self, run_id) -> Run:
        return Run(self.session, run_id)


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


async def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, fields[name] = line.partition(": ")
        elif data := fields.pop("data", None):
            event = json.loads(data)
            assert (fields["id"], fields["event"]) == (str(event["number"]), event["type"])
            yield event
