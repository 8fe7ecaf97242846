import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from sagaplan import SagaplanError, ToolError
from sagaplan.connectors import http_tools
from sagaplan.errors import SetupError
from tests.connectors.calling import Call, call


class Handler(BaseHTTPRequestHandler):
    """Answers as the query asks, with a copy of the request."""

    def do_GET(self):
        asked = {key: value[0] for key, value in parse_qs(urlsplit(self.path).query).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = {"method": self.command, "path": self.path, "headers": dict(self.headers), "body": body}
        self.server.seen.append(seen)
        if "drop" in asked:
            return
        self.send_response(int(asked.get("status", 200)))
        self.send_header("Content-Type", "application/json")
        if "to" in asked:
            self.send_header("Location", self.path if asked["to"] == "itself" else asked["to"])
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen = []
        self.origin = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def tools(self, **settings):
        return http_tools("api", **{"base_url": f"{self.origin}/v1", **settings})

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture
def api():
    with Service() as service:
        yield service


@pytest.fixture
def other():
    with Service() as service:
        yield service


def test_get_is_a_read_and_the_rest_are_gated_writes(api):
    specs = api.tools().specs()

    assert specs.pop("api.get").policy.effect == "read"
    assert len(specs) == 4 and all(spec.policy.writes and spec.policy.gate for spec in specs.values())
    assert list(api.tools(methods=["get"]).specs()) == ["api.get"]


@pytest.mark.parametrize(
    ("path", "query", "sent"),
    [
        ("orders/17", None, "/v1/orders/17"),
        ("/orders?a=1", {"b": [2, "x&y"]}, "/v1/orders?a=1&b=2&b=x%26y"),
        ("projects/a%2Fb", None, "/v1/projects/a%2Fb"),
        ("jobs:run 订", None, "/v1/jobs:run%20%E8%AE%A2"),
        ("{origin}/v1/next", None, "/v1/next"),
        ("", None, "/v1"),
    ],
)
async def test_a_path_lands_under_the_base_url(api, path, query, sent):
    result = await call(api.tools(), "api.get", path=path.format(origin=api.origin), query=query)
    assert (result["status"], result["body"]["path"]) == (200, sent)


async def test_a_write_sends_its_body_and_the_idempotency_key(api):
    post = Call(api.tools(), "api.post", path="orders", body={"cents": 5})
    await post.run()

    (seen,) = api.seen
    assert json.loads(seen["body"]) == {"cents": 5}
    assert seen["headers"]["Idempotency-Key"] == post.ctx.idempotency_key


async def test_nothing_outside_the_base_url_is_asked_for(api, other):
    outside = ["../admin", "a/../../admin", "%2e%2e/admin", "a/..%2f..%2fadmin", "..;/admin", "..\\admin"]
    outside += [f"{api.origin}/v10", f"{other.origin}/v1", other.origin.removeprefix("http:") + "/v1"]
    for path in [*outside, "a\r\nHost: b"]:
        with pytest.raises(ToolError):
            await call(api.tools(), "api.get", path=path)
    assert not api.seen and not other.seen


@pytest.mark.parametrize(("tool", "status"), [("api.get", 302), ("api.post", 307)])
async def test_a_redirect_is_followed_only_under_the_base_url(api, other, tool, status):
    moved = await call(api.tools(), tool, path="a", query={"status": status, "to": "/v1/b"})
    assert moved["body"]["path"] == "/v1/b"

    for target in ("/admin", f"{other.origin}/v1/b", "itself"):
        with pytest.raises(ToolError, match="redirected"):
            await call(api.tools(), tool, path="a", query={"status": status, "to": target})
    assert not other.seen and all(seen["path"].startswith("/v1/") for seen in api.seen)


async def test_see_other_ends_a_write_and_is_not_followed(api):
    result = await call(api.tools(), "api.post", path="a", query={"status": 303, "to": "/v1/b"})
    assert (result["headers"]["location"], len(api.seen)) == ("/v1/b", 1)


@pytest.mark.parametrize(
    ("tool", "query", "verdict"),
    [
        ("api.get", {"status": 404}, "no effect"),
        ("api.get", {"status": 503}, "retry"),
        ("api.post", {"status": 422}, "no effect"),
        ("api.post", {"status": 429}, "retry"),
        ("api.post", {"status": 500}, "unknown"),
        ("api.post", {"status": 302, "to": "/v1/login"}, "unknown"),
        ("api.post", {"drop": 1}, "unknown"),
    ],
)
async def test_only_a_sure_refusal_counts_as_no_effect(api, tool, query, verdict):
    with pytest.raises(SagaplanError) as caught:
        await call(api.tools(), tool, path="a", query=query)

    error = caught.value
    assert verdict == (
        "unknown" if not isinstance(error, ToolError) else "retry" if error.retry else "no effect"
    )
    assert len(api.seen) == 1


async def test_a_write_that_could_not_connect_may_be_retried():
    with Service() as gone:
        tools = gone.tools()
    with pytest.raises(ToolError) as caught:
        await call(tools, "api.post", path="a")
    assert caught.value.retry


async def test_a_long_answer_fails_a_read_but_not_a_write_that_happened(api):
    with pytest.raises(ToolError, match="over 10 bytes"):
        await call(api.tools(max_bytes=10), "api.get", path="a")
    assert (await call(api.tools(max_bytes=10), "api.post", path="a"))["body"] is None


async def test_a_secret_is_sent_and_never_shown(api, monkeypatch, caplog):
    monkeypatch.setenv("API_KEY", "k3y/with+signs")
    caplog.set_level(logging.INFO)
    tools = api.tools(base_url=api.origin + "/${API_KEY}", headers={"Authorization": "Bearer ${API_KEY}"})

    with pytest.raises(ToolError) as caught:
        await call(tools, "api.get", path="a", query={"status": 401})

    assert api.seen[0]["headers"]["Authorization"] == "Bearer k3y/with+signs"
    assert "${API_KEY}" in caplog.text
    assert "k3y" not in f"{caught.value} {caplog.text} {tools.specs()}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_url": "localhost/v1"}, "is not a URL"),
        ({"headers": {"A": "${NO_SUCH_VARIABLE}"}}, "needs the variable NO_SUCH_VARIABLE"),
        ({"headers": {"A": "b\nC: d"}}, "one line"),
        ({"header": {}}, "Did you mean 'headers'"),
    ],
)
def test_bad_settings_are_refused_at_load(api, settings, message):
    with pytest.raises(SetupError, match=message):
        api.tools(**settings)


@pytest.mark.parametrize("args", [{"path": "tags/c#sharp"}, {"path": "tags", "query": {"ids": []}}])
async def test_a_write_that_would_lose_part_of_its_target_is_not_sent(service, args):
    with pytest.raises(ToolError) as caught:
        await call(service.tools(methods=["DELETE"]), "api.delete", **args)
    assert (caught.value.code, service.seen) == ("INVALID_ARGUMENTS", [])
