"""The requests that an OpenAPI operation sends, and the results that it gives."""

import json
from email import message_from_bytes

import pytest

from sagaplan import File, SagaplanError, ToolError
from tests.connectors.calling import Call, call
from tests.connectors.service import NUMBER, TEXT, fields, operation, parameter, ref

LIST, OBJECT = ["a", "b,c"], {"R": 1, "G": True}
BINARY = {"type": "string", "format": "binary"}


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "sent"),
    [
        ("path", None, None, "a b?#%订", "a%20b%3F%23%25%E8%AE%A2"),
        ("path", None, None, "a/b", "a%2Fb"),
        ("path", None, None, 7.0, "7"),
        ("path", None, None, LIST, "a,b%2Cc"),
        ("path", "simple", False, OBJECT, "R,1,G,true"),
        ("path", "simple", True, OBJECT, "R=1,G=true"),
        ("path", "label", False, LIST, ".a,b%2Cc"),
        ("path", "label", True, OBJECT, ".R=1.G=true"),
        ("path", "matrix", False, OBJECT, ";p=R,1,G,true"),
        ("path", "matrix", True, LIST, ";p=a;p=b%2Cc"),
        ("query", None, None, "a&b=c+d", "x?p=a%26b%3Dc%2Bd"),
        ("query", None, None, None, "x"),
        ("query", None, None, False, "x?p=false"),
        ("query", None, None, LIST, "x?p=a&p=b%2Cc"),
        ("query", None, None, OBJECT, "x?R=1&G=true"),
        ("query", "form", False, LIST, "x?p=a,b%2Cc"),
        ("query", "spaceDelimited", None, LIST, "x?p=a%20b%2Cc"),
        ("query", "pipeDelimited", None, LIST, "x?p=a%7Cb%2Cc"),
        ("query", "deepObject", True, {"a": {"b": [1]}}, "x?p%5Ba%5D%5Bb%5D%5B0%5D=1"),
    ],
)
async def test_a_value_is_written_in_its_style(service, place, style, explode, value, sent):
    how = {key: one for key, one in (("style", style), ("explode", explode)) if one is not None}
    path = "/{p}" if place == "path" else "/x"
    await call(
        service.tools({path: {"get": operation("op", parameter("p", place, **how))}}), "api.op", p=value
    )
    assert service.seen[0].path == f"/v1/{sent}"


async def test_parameters_of_one_name_each_reach_their_place(service):
    shared = [parameter("id", "path", TEXT), parameter("id", "query", NUMBER)]
    own = [parameter("id", "query", TEXT), parameter("id", "header"), parameter("id", "cookie")]
    own += [parameter("body", "query"), parameter("size", "query", {"default": 30})]
    own += [{"name": "filter", "in": "query", "content": {"application/json": {"schema": {}}}}]
    paths = {"/a/{id}": {"parameters": shared, "post": operation("op", *own, body={})}}
    args = {"id": "p", "query_id": "q", "header_id": [1, 2], "cookie_id": "c; d=e", "query_body": "b"}

    post = Call(service.tools(paths, headers={"Cookie": "s=1"}), "api.op", **args, filter={"a": 1}, body=[5])
    await post.run()

    (seen,) = service.seen
    assert (seen.path, seen.body) == ("/v1/a/p?id=q&body=b&filter=%7B%22a%22%3A1%7D", b"[5]")
    assert (seen.headers["id"], seen.headers["Cookie"]) == ("1,2", "s=1; id=c%3B%20d=e")
    assert seen.headers["Idempotency-Key"] == post.ctx.idempotency_key


@pytest.mark.parametrize(
    "value", ["..", ".", "", "../b", "%2e%2e", "a/..", "..\\b", "/", "./", [], "1/photos"]
)
async def test_a_path_parameter_cannot_leave_its_place(service, value):
    paths = {"/pets/{id}": {"delete": operation()}, "/pets/{id}/photos": {"delete": operation("other")}}
    with pytest.raises(ToolError) as caught:
        await call(service.tools(paths, only="op"), "api.op", id=value)
    assert (caught.value.code, service.seen) == ("NOT_ALLOWED", [])


@pytest.mark.parametrize("value", ["a\r\nHost: b", "订", " a"])
async def test_a_value_that_is_no_header_is_refused_before_anything_is_sent(service, value):
    tools = service.tools({"/a": {"post": operation("op", parameter("note", "header"))}})
    with pytest.raises(ToolError, match="note cannot be sent as a header"):
        await call(tools, "api.op", note=value)
    assert not service.seen


async def test_credentials_come_from_the_settings_and_no_plan_can_replace_them(service, monkeypatch):
    monkeypatch.setenv("PETS_KEY", "k3y-of-pets")
    declared = [parameter(name, "header", required=True) for name in ("x-api-key", "Host", "Idempotency-Key")]
    paths = {"/a": {"post": operation("op", *declared, parameter("key", "query"), summary="Use k3y-of-pets")}}
    tools = service.tools(
        paths, base_url=service.origin + "?key=${PETS_KEY}", headers={"X-Api-Key": "${PETS_KEY}"}
    )

    await call(tools, "api.op")

    assert (service.seen[0].path, service.seen[0].headers["X-Api-Key"]) == (
        "/a?key=k3y-of-pets",
        "k3y-of-pets",
    )
    assert tools.specs()["api.op"].input_schema["properties"] == {} and "k3y" not in str(tools.specs())


async def test_neither_servers_nor_paths_nor_redirects_lead_away_from_the_base_url(service, elsewhere):
    servers, host = [{"url": elsewhere.origin}], elsewhere.origin.removeprefix("http:")
    tools = service.tools({f"{host}/a": {"servers": servers, "get": operation(servers=servers)}})
    service.answer(302, Location=f"{elsewhere.origin}/v1/a")

    with pytest.raises(ToolError, match="redirected outside"):
        await call(tools, "api.op")
    assert ([seen.path for seen in service.seen], elsewhere.seen) == ([f"/v1{host}/a"], [])


async def test_a_form_is_encoded_by_its_fields(service):
    form = operation(body={"type": "object"}, media_type="application/x-www-form-urlencoded")
    next(iter(form["requestBody"]["content"].values()))["encoding"] = {"m": {"style": "deepObject"}}
    body = {"a": "x&y", "tags": [1, 2], "none": None, "o": {"k": 1}, "m": {"k": 1}}

    await call(service.tools({"/a": {"post": form}}), "api.op", body=body)

    assert service.seen[0].body == b"a=x%26y&tags=1&tags=2&o=%7B%22k%22%3A%201%7D&m%5Bk%5D=1"


async def test_a_multipart_body_carries_files_text_and_json(service, stored):
    upload = fields(photos={"type": "array", "items": ref("Photo")}, notes=BINARY, n=NUMBER, meta={})
    tools = service.tools(
        {"/a": {"post": operation(body=upload, media_type="multipart/form-data")}}, {"Photo": BINARY}
    )
    body = {"photos": [File("a.png", b"\x89\0").describe()], "notes": "hi", "n": 3, "meta": {"k": 1}}

    await call(tools, "api.op", body=body)

    (seen,) = service.seen
    parts = message_from_bytes(f"Content-Type: {seen.headers['Content-Type']}\r\n\r\n".encode() + seen.body)
    assert [
        (one.get_filename(), one["Content-Type"], one.get_payload(decode=True)) for one in parts.get_payload()
    ] == [
        ("a.png", "image/png", b"\x89\0"),
        ("notes", "application/octet-stream", b"hi"),
        (None, None, b"3"),
        (None, "application/json", b'{"k": 1}'),
    ]


@pytest.mark.parametrize(("declared", "sent"), [("application/octet-stream",) * 2, ("image/*", "image/png")])
async def test_a_binary_body_and_a_binary_result_are_files(service, stored, declared, sent):
    responses = {"200": {"content": {"application/octet-stream": {"schema": BINARY}}}}
    tools = service.tools({"/a": {"put": operation(body=BINARY, media_type=declared, responses=responses)}})
    service.answer(200, b"looks like text", "application/octet-stream")

    result = await call(tools, "api.op", body=File("a.png", b"\x89\0").describe())

    assert (service.seen[0].body, service.seen[0].headers["Content-Type"]) == (b"\x89\0", sent)
    assert stored[result["file"]] == b"looks like text"


@pytest.mark.parametrize(
    ("status", "body", "result"),
    [
        (201, {"id": "not a number"}, {"id": "not a number"}),
        (204, b"", {}),
        (200, None, {}),
        (200, "x" * 99, {"truncated": True}),
    ],
)
async def test_a_write_that_succeeded_has_a_result_whatever_its_body(service, status, body, result):
    service.answer(status, body)
    tools = service.tools({"/a": {"post": operation(result=fields("id", id=NUMBER))}}, max_bytes=50)
    assert await call(tools, "api.op") == result


@pytest.mark.parametrize(
    ("status", "read", "no_effect"), [(422, [], True), (500, [], False), (500, "op", True)]
)
async def test_only_a_refusal_of_a_write_is_a_known_outcome(service, status, read, no_effect):
    service.answer(status, {"why": "no"})
    with pytest.raises(SagaplanError, match=f"POST /a answered {status}.*why") as caught:
        await call(service.tools({"/a": {"post": operation()}}, read=read), "api.op")
    assert isinstance(caught.value, ToolError) == no_effect


def test_a_password_in_a_response_is_shown_to_nobody_and_reaches_the_next_request(service, saga):
    login = fields(name=TEXT, pin={"type": "string", "format": "password"})
    paths = {"/a": {"get": operation("make", result=login), "post": operation("use", body=login)}}
    service.answer(200, {"name": "ana", "pin": "hunter22"})
    steps = [{"id": "a", "tool": "api.make"}, {"id": "b", "tool": "api.use", "args": {"body": "${a}"}}]

    run = saga.run({"steps": steps}, service.tools(paths), approve=True)

    assert run.step("a").result == {"name": "ana", "pin": "**********"}
    assert json.loads(service.seen[1].body) == {"name": "ana", "pin": "hunter22"}


async def test_prepare_and_compensate_call_operations_that_only_leaves_out(service):
    paths = {"/pets/{id}": {"get": operation("show"), "put": operation("replace", body=fields(name=TEXT))}}
    options = {
        "prepare": {"tool": "show", "args": {"id": "${args.id}"}},
        "compensate": {"tool": "api.replace", "args": {"id": "${args.id}", "body": "${prepared}"}},
    }
    tools = service.tools(paths, only="replace", tools={"replace": options})
    service.answer(200, {"name": "Rex"})
    replace = Call(tools, "api.replace", id=7, body={"name": "Max"})

    await replace.undo(await replace.run())

    assert [json.loads(seen.body) for seen in service.seen[1:]] == [{"name": "Max"}, {"name": "Rex"}]
    assert list(tools.specs()) == ["api.replace"] and not replace.tool.spec.policy.gate
