"""Tools declared from JSON Schemas as they are found in the wild."""

import json
import socket
from typing import Any

import pytest

from sagaplan import Toolbox
from sagaplan.errors import ToolDefinitionError
from sagaplan.plan.schemas import SchemaMismatch, SchemaValidator
from tests.support.public_data import public_data


def echo(**args: Any) -> Any:
    return args


def problems(schema: dict[str, Any], args: dict[str, Any]) -> list[str]:
    tools = Toolbox()
    tools.add("t", echo, input_schema=schema, effect="read")
    tools.add("unknown", echo, input_schema={}, effect="read")
    steps = [{"id": "u", "tool": "unknown"}, {"id": "t", "tool": "t", "args": args}]
    return [one.code for one in tools.check({"steps": steps}).problems]


def field(schema: Any, **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": {"a": schema}, **more}


def test_every_real_mcp_schema_is_declared_and_checked_against() -> None:
    file = public_data("mcp-tools") / "livemcpbench_tools.jsonl"
    declared = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
    assert len(declared) == 527
    for tool in declared:
        schema = tool["inputSchema"]
        Toolbox().add(tool["name"], echo, input_schema=schema)
        fields, required = schema.get("properties", {}), set(schema.get("required", []))
        filled = dict.fromkeys([*fields, *required], "${u}")
        assert problems(schema, filled) == [], tool["name"]
        assert problems(schema, {}) == ["MISSING_ARGUMENT"] * len(required), tool["name"]
        texts = {name: [1] for name, one in fields.items() if one.get("type") == "string"}
        assert problems(schema, filled | texts) == ["WRONG_TYPE"] * len(texts), tool["name"]


def test_a_broken_schema_costs_only_its_own_tool() -> None:
    tools = Toolbox()
    with pytest.raises(ToolDefinitionError, match=r"Tool 'broken'.*properties\.a\.type"):
        tools.add("broken", echo, input_schema=field({"type": "text"}))
    tools.add("sound", echo, input_schema=field({"type": "string"}))
    assert list(tools.specs()) == ["sound"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (field({"type": "integer", "minimum": 0, "exclusiveMinimum": True}), 1, 0),
        (field({"type": "integer", "exclusiveMaximum": 5}, **{"$schema": "urn:odd"}), 4, 5),
        (field({"items": [{"type": "boolean"}], "additionalItems": False}), [True], [True, True]),
        (field({"prefixItems": [{"type": "boolean"}]}, **{"$schema": 7}), [True, 1], [1]),
        (field({"type": "boolean", "nullable": True}), None, "x"),
        (field({"$ref": "#/definitions/b"}, definitions={"b": {"type": "boolean"}}), True, "x"),
        (field({"$ref": "#"}, **{"$schema": "http://json-schema.org/draft-07/schema#"}), {"a": {}}, {"a": 1}),
        (field({"type": "string", "pattern": r"\p{L}+"}), "1", [1]),
        (field({"type": "object", "patternProperties": {"(": {}}}), {"b": 1}, 1),
        (field({"type": "boolean", "$ref": "#/nowhere"}), True, "x"),
        (field({"type": "boolean", "allOf": [{"$ref": "#/properties/a"}] * 2}), True, "x"),
        (field({"type": "boolean", "not": {"$ref": "#/nowhere"}, "oneOf": [{"$ref": "#x"}] * 2}), True, "x"),
        (field({"allOf": [field({}), {"properties": {"b": {}}, "required": ["b"]}]}), {"a": 1, "b": 1}, {}),
    ],
)
def test_the_check_and_the_run_apply_what_can_be_applied(schema: Any, good: Any, bad: Any) -> None:
    assert problems(schema, {"a": good}) == []
    SchemaValidator(schema).validate({"a": good})
    assert problems(schema, {"a": bad}) != []
    with pytest.raises(SchemaMismatch):
        SchemaValidator(schema).validate({"a": bad})


def test_a_remote_reference_is_never_fetched() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        schema = field({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}, required=["a"])
        assert problems(schema, {"a": [1]}) == []
        assert problems(schema, {}) == ["MISSING_ARGUMENT"]
        assert SchemaValidator(schema).coerce({"a": [1]}) == {"a": [1]}
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_maze_of_references_ends() -> None:
    twice = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    schema = field({"$ref": "#/$defs/0"}, **{"$defs": twice | {"60": {"minimum": 0}}})
    assert problems(schema, {"a": 1}) == []
    assert SchemaValidator(schema).coerce({"a": 1}) == {"a": 1}


@pytest.mark.parametrize(
    ("more", "allowed"),
    [
        ({}, False),
        ({"additionalProperties": False}, False),
        ({"additionalProperties": True}, True),
        ({"additionalProperties": {"type": "integer"}}, True),
        ({"patternProperties": {"^b": {}}, "additionalProperties": False}, True),
        ({"patternProperties": {"^c": {}}, "additionalProperties": False}, False),
    ],
)
def test_an_undeclared_argument_needs_the_schemas_leave(more: dict[str, Any], allowed: bool) -> None:
    assert problems(field({}, **more), {"b": 1}) == ([] if allowed else ["UNKNOWN_ARGUMENT"])


def test_numbers_are_written_out_only_where_text_alone_fits() -> None:
    text = {"$ref": "#/$defs/text"}
    fields = {"a": {"items": text}, "b": {"type": ["string", "integer"]}, "c": {"enum": ["1", "2"]}}
    shape = SchemaValidator(
        {"properties": fields, "$defs": {"text": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}
    )
    assert shape.coerce({"a": [1] * 1500, "b": 1, "c": 2}) == {"a": ["1"] * 1500, "b": 1, "c": "2"}
