"""From an OpenAPI document to tools: reading it, names, types, and what is left out."""

import json

import pytest

from sagaplan import SetupError
from sagaplan.plan.schemas import schema_error
from tests.connectors.service import NUMBER, TEXT, document, fields, operation, parameter, ref

SCHEMAS = {
    "Id": {"type": "integer", "readOnly": True},
    "Named": fields("name", id=ref("Id"), name=TEXT, pin={"type": "string", "writeOnly": True}),
    "Pet": {
        "allOf": [
            ref("Named"),
            fields(
                "id",
                mother={"allOf": [ref("Pet")], "nullable": True},
                mood={"type": "string", "enum": ["calm"], "nullable": True},
                age={"type": "number", "minimum": 0, "exclusiveMinimum": True},
                home={"oneOf": [fields(city=TEXT), fields(city=TEXT, farm=TEXT)]},
                toy=ref("Toy"),
            ),
        ]
    },
    "Toy": fields(kind=TEXT) | {"discriminator": {"propertyName": "kind"}},
    "Ball": {"allOf": [ref("Toy"), fields(bounce=NUMBER)]},
}
PETS = {"/pets": {"post": operation("add", parameter("dry", "query"), body=ref("Pet"), result=ref("Pet"))}}
YAML = """\
openapi: 3.1.0
x-shared: &shared {in: query, required: true}
paths:
  /a:
    get:
      operationId: op
      parameters:
        - {<<: *shared, name: on, schema: {enum: [no, 2026-01-31, 12:30, "7", 7]}}
      responses:
        200: {content: {application/json: {schema: {type: [integer, "null"]}}}}
"""


def problems(tools, args, result=None):
    plan = {"steps": [{"id": "a", "tool": "api.add", "args": args}], "result": result}
    return " ".join(problem.message for problem in tools.check(plan).problems)


@pytest.mark.parametrize(
    "body",
    [
        {"pin": "1"},
        {"mother": None, "mood": None},
        {"mother": {"name": "Ma"}},
        {"home": {"city": "Oslo"}},
        {"toy": {"bounce": 1}},
    ],
)
def test_what_the_document_allows_passes_the_check_and_the_call(service, body):
    tools, args = service.tools(PETS, SCHEMAS), {"body": {"name": "Rex", **body}}
    assert not problems(tools, args, "${a.id} ${a.mother.mother.name} ${a.home.farm}")
    assert tools.get("api.add").parameters.complete(args) == args


@pytest.mark.parametrize(
    ("args", "result", "message"),
    [
        ({"dri": 1}, None, "Did you mean 'dry'"),
        ({"body": {"nme": "Rex"}}, None, "Did you mean 'name'"),
        ({"body": {"name": "Rex", "mother": {"name": "Ma", "mod": "calm"}}}, None, "Did you mean 'mood'"),
        ({"body": {"name": "Rex", "toy": {"bounse": 1}}}, None, "no field 'bounse'"),
        ({"body": {"name": "Rex", "id": 1}}, None, "no field 'id'"),
        ({"body": {"name": "Rex", "age": 0}}, None, "minimum"),
        ({}, "${a.mother.nme}", "Did you mean 'name'"),
        ({}, "${a.pin}", "pin"),
    ],
)
def test_the_check_finds_a_wrong_field(service, args, result, message):
    assert message in problems(service.tools(PETS, SCHEMAS), {"body": {"name": "Rex"}} | args, result)


def test_malformed_keywords_never_reach_a_tools_schema(service):
    odd = {
        "type": "file",
        "required": True,
        "enum": [],
        "items": [1],
        "minLength": -1,
        "allOf": {},
        "pattern": 5,
    }
    body = fields(**{"a": odd, "b": 7, "$ref": TEXT, "c": {"default": {"$ref": "data"}}})
    spec = service.tools({"/a": {"post": operation(body=body, result=body)}}).specs()["api.op"]
    assert (schema_error(spec.input_schema), schema_error(spec.output_schema)) == (None, None)


def test_only_safe_methods_and_what_read_names_are_reads(service):
    paths = {"/a": {method: operation(method) for method in ("get", "head", "post", "put", "delete")}}
    policies = {name: spec.policy for name, spec in service.tools(paths, read="po*").specs().items()}

    assert [name for name, one in policies.items() if not one.writes] == ["api.get", "api.head", "api.post"]
    assert all(one.gate and not one.undo and not one.idempotent for one in policies.values() if one.writes)
    assert list(service.tools(paths, methods="GET").specs()) == ["api.get", "api.head"]


def test_every_operation_gets_a_name_that_does_not_depend_on_their_order(service):
    ids = {"/a": "repos/get", "/b": " find (all)*pets ", "/c/{id}": None, "/d": "twice", "/e": "twice"}
    ids |= {"/f-g": None, "/f/g": None, "/h": "get_i", "/i": "", "/j": "sagaplan.record"}
    paths = {path: {"get": operation(name)} for path, name in ids.items()}

    forward, backward = (
        {
            name.removeprefix("api."): spec.description
            for name, spec in service.tools(dict(order)).specs().items()
        }
        for order in (paths.items(), reversed(paths.items()))
    )

    assert forward == backward and len(forward) == len(ids) and forward["get_i"] == "(GET /h)"
    assert {"repos/get", "find _all_pets", "get_c_id", "get_d", "get_e"} < forward.keys()


def test_what_cannot_be_a_tool_is_left_out_with_its_reason_and_nothing_is_fetched(service, elsewhere, caplog):
    remote = {"$ref": f"{elsewhere.origin}/pet.json"}
    paths = {
        "/a": {
            "get": operation("good"),
            "post": operation("remote", body=fields(pet=ref("Far"))),
            "put": operation("dangling", result=ref("None")),
            "patch": operation("mixed", body={}, media_type="multipart/mixed"),
            "delete": operation("style", parameter("p", "query", style="matrix")),
            "trace": operation("trace"),
            "head": "nonsense",
        },
        "/../b": {"get": operation("outside")},
        "/c": remote,
    }

    assert list(service.tools(paths, {"Far": remote}).specs()) == ["api.good"]

    assert len(caplog.records) == 8 and not elsewhere.seen
    assert "Leaving out 'remote' of [http.api], because it refers to another document" in caplog.text
    with pytest.raises(SetupError, match="'dangling' cannot be called, because it refers to something"):
        service.tools(paths | PETS, SCHEMAS, only="add", tools={"add": {"compensate": {"tool": "dangling"}}})


def test_yaml_is_read_by_the_rules_of_version_1_2(service):
    service.file.write_text(YAML)
    spec = service.tools(openapi=str(service.file)).specs()["api.op"]

    assert spec.input_schema["properties"] == {"on": {"enum": ["no", "2026-01-31", "12:30", "7", 7]}}
    assert spec.output_schema == {"type": ["integer", "null"]}


def test_a_document_at_a_url_gets_the_headers_only_on_the_apis_own_origin(service, elsewhere):
    for host in (service, elsewhere):
        host.answer(200, document(PETS, SCHEMAS))
        assert "api.add" in service.tools(openapi=f"{host.origin}/spec?v=1", headers={"X-Key": "k"}).specs()

    assert [(seen.path, seen.headers["X-Key"]) for seen in service.seen + elsewhere.seen] == [
        ("/spec?v=1", "k"),
        ("/spec?v=1", None),
    ]
    service.answer(302, Location=f"{elsewhere.origin}/spec")
    with pytest.raises(SetupError, match="redirected"):
        service.tools(openapi=f"{service.origin}/spec")
    assert len(elsewhere.seen) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read"),
        ("", "not an OpenAPI"),
        ("<html>", "not an OpenAPI"),
        ('{"openapi": ', "not usable JSON or YAML"),
        ("a: &a [*a]", "not usable JSON or YAML"),
        ('{"swagger": "2.0"}', "Convert it"),
        (json.dumps(document([1])), "not an object"),
    ],
)
def test_a_bad_document_is_refused_at_load(service, text, message):
    if text is not None:
        service.file.write_text(text)
    with pytest.raises(SetupError, match=rf"http\.api\.openapi.*{message}"):
        service.tools(openapi=service.file)


@pytest.mark.parametrize(
    ("paths", "settings", "message"),
    [
        (PETS, {"only": "ad"}, "Did you mean 'add'"),
        (PETS, {"tools": {"add": {"compensate": {"tool": "add"}}}}, "also needs body"),
        (
            PETS,
            {"tools": {"add": {"compensate": {"tool": "add", "args": {"body": {"nme": "${result.name}"}}}}}},
            "Did you mean 'name'",
        ),
        (
            PETS,
            {"tools": {"add": {"compensate": {"tool": "add", "args": {"body": {"name": "${result.nme}"}}}}}},
            "Did you mean 'name'",
        ),
        (None, {"read": "post"}, "Add openapi"),
        (None, {"tools": {"post": {"compensate": {"tool": "delete"}}}}, "Add openapi"),
    ],
)
def test_a_slip_in_the_settings_is_found_at_load(service, paths, settings, message):
    with pytest.raises(SetupError, match=message):
        service.tools(paths, SCHEMAS, **settings)


@pytest.mark.parametrize(
    ("by", "names"),
    [("ana", ["ana"]), ("${args.body.owner}", ["bo"]), (["ana", "${args.body.vets}"], ["ana", "cy", "di"])],
)
def test_an_approval_can_name_people_from_the_arguments(service, by, names):
    tools = service.tools(PETS, SCHEMAS, tools={"add": {"approval": {"by": by}}})
    assert tools.get("api.add").approvers_job({"body": {"owner": "bo", "vets": ["cy", "di"]}})() == names


@pytest.mark.parametrize("by", ["${result.owner}", "${args.", []])
def test_approvers_that_can_never_be_found_are_refused_at_load(service, by):
    with pytest.raises(SetupError, match=r"http\.api\.tools\.add\.approval"):
        service.tools(PETS, SCHEMAS, tools={"add": {"approval": {"by": by}}})


@pytest.mark.parametrize(("paths", "tool"), [(PETS, "add"), (None, "post")])
def test_an_approval_can_bar_the_requester(service, paths, tool):
    tools = service.tools(paths, SCHEMAS, tools={tool: {"approval": {"not_requester": True}}})
    assert tools.get(f"api.{tool}").spec.policy.gate.not_requester
    with pytest.raises(SetupError, match=rf"http\.api\.tools\.{tool}.*Nobody can approve"):
        service.tools(
            paths, SCHEMAS, tools={tool: {"approval": {"not_requester": True, "roles": "requester"}}}
        )
