"""A company's services over HTTP on loopback, and the tools that call them.

`python -m tests.everyday.company QUEUE URL` runs a worker of those tools, which a test can kill.
"""

import asyncio
import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from sagaplan import Approval, Context, Retry, Toolbox, ToolError, Worker

HIRES = [{"name": f"p{number}", "team": "admin" if number in (7, 8) else "sales"} for number in range(40)]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class Company:
    """Things are made and removed by idempotency key, as a careful service does it."""

    def __init__(self):
        self.things, self.log, self.refused, self.on_request = {}, [], set(), lambda action, body: None
        self._lock = threading.Lock()

    def answer(self, action, body):
        thing = (body["kind"], body["name"])
        with self._lock:
            if action != "remove" and thing in self.refused:
                return 409
            if action == "make" and body["key"] not in self.things:
                self.things[body["key"]] = thing
                self.log.append(("made", *thing, body["run"]))
            elif action == "remove" and body["key"] in self.things:
                self.log.append(("removed", *self.things.pop(body["key"]), body["run"]))
            elif action == "look":
                self.log.append(("looked", *thing, body["run"]))
        self.on_request(action, body)
        return 200

    def did(self, action):
        return [(kind, name) for what, kind, name, _ in self.log if what == action]

    @contextmanager
    def serving(self):
        company = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(company.answer(self.path[1:], body))
                self.end_headers()

            def log_message(self, *_):
                pass

        with _Server(("127.0.0.1", 0), Handler) as server:
            server.handle_error = lambda *_: None  # A killed worker hangs up.
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()


def toolbox(queue, url):
    tools, http = Toolbox(queue), httpx2.Client(base_url=url, trust_env=False, timeout=60)
    retry = Retry(attempts=20, delay=0.1, backoff=1)

    def ask(ctx, action, kind, name, **more):
        body = {"kind": kind, "name": name, "key": ctx.idempotency_key, "run": ctx.run_id, **more}
        if http.post(f"/{action}", json=body).status_code != 200:
            raise ToolError(f"The {kind} of {name} is refused.", code="REFUSED_BY_SERVICE")
        return name

    @tools.read(retry=retry)
    def list_hires() -> list[dict[str, str]]:
        return HIRES

    @tools.write(idempotent=True, retry=retry)
    def create_account(ctx: Context, name: str) -> str:
        return ask(ctx, "make", "account", name)

    @tools.write(idempotent=True, retry=retry, approval=Approval(when=lambda args: args["team"] == "admin"))
    def assign_licence(ctx: Context, account: str, team: str) -> str:
        return ask(ctx, "make", "licence", account)

    @tools.write(idempotent=True, retry=retry)
    def order_laptop(ctx: Context, account: str, notify: str) -> str:
        return ask(ctx, "make", "laptop", account, notify=notify)

    @tools.write(idempotent=True, retry=retry)
    def patch_host(ctx: Context, name: str) -> str:
        return ask(ctx, "make", "patch", name)

    @tools.read
    def probe_host(ctx: Context, name: str) -> str:
        return ask(ctx, "look", "probe", name)

    def remove(ctx: Context) -> None:
        ask(ctx, "remove", "", "")

    for tool in (create_account, assign_licence, order_laptop, patch_host):
        tool.compensate(retry=retry)(remove)
    return tools


async def _work(queue, url):
    async with Worker(toolbox(queue, url)):
        await asyncio.to_thread(sys.stdin.read)
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(_work(*sys.argv[1:]))
