"""Declaring tools: schemas from annotations, safe defaults, and faults named where they are written."""

import functools
import socket
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

import sagaplan
from sagaplan import Approval, Breaker, Context, Retry, SagaplanError, Toolbox


class Colour(Enum):
    RED = "red"


@dataclass
class Box:
    width: int
    colour: Colour = Colour.RED


def call(tool, **args):
    arguments = tool.parameters.validate(args)
    ctx = Context(run_id="r", step_id="s", idempotency_key="k", args=arguments.final)
    return ctx.args, tool.call_job(ctx, arguments.keywords)()


def test_a_tool_stays_callable_and_its_context_is_hidden(tools):
    @tools.read(timeout="1m30s")
    def add(ctx: Context, a: int, b: Annotated[int, Field(description="More")] = 2) -> int:
        """Add up."""
        return a + b

    assert add(None, 1) == 3
    assert (add.spec.description, add.spec.policy.attempt_policy.timeout) == ("Add up.", 90)
    assert add.spec.input_schema["properties"] == {
        "a": {"type": "integer"},
        "b": {"type": "integer", "default": 2, "description": "More"},
    }


def test_arguments_arrive_typed_with_nested_defaults_shown(tools):
    @tools.read
    def pack(box: Box, on: date, json: str = "x", _from: tuple[int, ...] = ()):
        return box, on, json, _from

    final, received = call(pack, box={"width": 1}, on="2026-01-02")
    assert final == {"box": {"width": 1, "colour": "red"}, "on": "2026-01-02", "json": "x", "_from": []}
    assert received == (Box(1), date(2026, 1, 2), "x", ())


def test_a_validator_is_applied_once(tools):
    @tools.read
    def double(n: Annotated[int, AfterValidator(lambda n: 2 * n)]):
        return n

    assert call(double, n=2) == ({"n": 4}, 4)


def test_methods_partials_and_callable_objects_can_be_tools(tools):
    class Bank:
        def __call__(self, cents: int) -> int:
            return cents

        def pay(self, ctx: Context, cents: int, fee: int = 0) -> int:
            return cents + fee

    bank = Bank()
    declared = [
        tools.read(bank.pay),
        tools.read(name="bank")(bank),
        tools.read(name="dear")(functools.partial(bank.pay, fee=1)),
    ]
    assert [call(tool, cents=5)[1] for tool in declared] == [5, 5, 6]


@pytest.mark.parametrize(
    ("options", "gated_alone", "gated_with_undo"),
    [({}, True, False), ({"approval": False}, False, False), ({"approval": True}, True, True)],
)
def test_an_irreversible_write_is_gated_unless_it_says_otherwise(
    tools, options, gated_alone, gated_with_undo
):
    tool = tools.write(name="send", **options)(lambda: None)
    assert (tool.spec.policy.gate is not None) == gated_alone
    tool.compensate(timeout=timedelta(seconds=5))(lambda: None)
    assert (tool.spec.policy.gate is not None, tool.spec.policy.undo.attempt_policy.timeout) == (
        gated_with_undo,
        5,
    )


def test_including_under_a_prefix_moves_the_names_that_policies_use(tools):
    other = Toolbox("other")
    other.read(name="look")(lambda: None)
    other.read(name="act", requires=[["look", "outside"]], fallback="look")(lambda: None)
    policy = tools.include(other, prefix="x").specs()["x.act"].policy
    assert (policy.requires, policy.fallback) == ((("x.look", "outside"),), "x.look")
    assert list(other.specs()) == ["look", "act"]


def nothing(): ...
def takes_a_socket(peer: socket.socket): ...
def takes_anything(*names): ...


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda tools: Retry(attempts=0), "attempts=1 to run once"),
        (lambda tools: Retry(delay="soon"), "not a duration"),
        (lambda tools: Approval(quorum=0), "from 1 up"),
        (lambda tools: Approval(expires=0), "out of range"),
        (lambda tools: Breaker(failures=0), "from 1 up"),
        (lambda tools: tools.read(timeout=0)(nothing), "Tool 'nothing': timeout"),
        (lambda tools: tools.read(timout=1)(nothing), "Did you mean 'timeout'"),
        (lambda tools: tools.read(idempotent=True)(nothing), "A read has no option 'idempotent'"),
        (lambda tools: tools.write(inline=True)(nothing), "A write has no option 'inline'"),
        (lambda tools: tools.write(approval="yes")(nothing), "True, False or Approval"),
        (lambda tools: tools.read("name"), "takes options by name"),
        (lambda tools: tools.read(lambda: None), "Choose a name"),
        (lambda tools: tools.read(takes_a_socket), "has no JSON form"),
        (lambda tools: tools.read(takes_anything), "cannot be passed by name"),
        (lambda tools: [tools.read(nothing), tools.read(nothing)], "already has a tool named 'nothing'"),
        (lambda tools: tools.read(nothing).compensate(nothing), "nothing to undo"),
        (lambda tools: tools.write(nothing).prepare(lambda key: None), "are in ctx.args"),
        (lambda tools: tools.add("x", dict, input_schema={}), "no signature"),
        (lambda tools: tools.add("x", nothing, input_schema={"type": "text"}), "not valid JSON Schema"),
        (lambda tools: tools.on("run_end"), "Did you mean 'run_ended'"),
    ],
)
def test_a_bad_declaration_is_refused_where_it_is_written(tools, declare, complaint):
    with pytest.raises(SagaplanError, match=complaint):
        declare(tools)


def test_the_public_names_are_pinned():
    """All that is public is kept for ever, so adding to this list is a decision."""

    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert sagaplan.__all__ == [name for name in sagaplan.__all__ if getattr(sagaplan, name)]
    assert set(sagaplan.__all__) == {
        *("Toolbox", "Tool", "Context", "Approval", "Retry", "Breaker", "File"),
        *("Plan", "Step", "Report", "Problem"),
        *("run", "Client", "Worker", "Run", "Actor", "Budget", "Settings", "SignalResult"),
        *("RunView", "RunSummary", "StepView", "RequestView", "RevisionView", "FailedAttempt", "Failure"),
        *("Schedule", "ScheduleView", "FailedItem", "Usage", "Event", "RunStatus", "StepStatus"),
        *("SagaplanError", "BadInput", "NotFound", "InvalidPlan", "Refused", "SetupError"),
        *("ToolDefinitionError", "ToolError"),
    }
    assert public(sagaplan.Toolbox) == {
        "add",
        "adopt",
        "check",
        "get",
        "include",
        "lifespan",
        "on",
        "read",
        "specs",
        "write",
    }
    assert public(sagaplan.Client) == {
        *("approvals", "close", "connect", "run", "runs", "start"),
        *("add_schedule", "schedule", "schedules"),
    }
    assert public(sagaplan.Schedule) == {"pause", "remove", "resume", "status", "trigger"}
    assert public(sagaplan.Run) == {
        "answer",
        "approve",
        "cancel",
        "download",
        "events",
        "link",
        "reject",
        "resolve",
        "result",
        "retry",
        "revisions",
        "send",
        "status",
        "wait",
    }


class Charge(BaseModel):
    charge_id: str = Field(serialization_alias="chargeId")


def test_a_result_comes_back_as_its_type_and_a_misfit_is_refused(tools):
    @tools.read
    def both() -> tuple[Charge, Box]: ...

    result = (Charge(charge_id="c"), Box(1))
    assert both.returns.load(both.returns.dump(result)) == result
    with pytest.raises(SagaplanError, match="width"):
        both.returns.dump((result[0], Box("wide")))


def test_a_declared_tool_can_be_declared_again(tools):
    @tools.read
    def look(context: Context, key: str) -> int: ...

    assert Toolbox("other").read(look).spec == look.spec
