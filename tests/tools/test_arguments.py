"""Ordinary Python signatures work as their authors expect, or are refused when they are declared."""

import contextlib
import functools
import itertools
import json
import math
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
)
from typing_extensions import TypedDict

from sagaplan import Approval, Context, SagaplanError, Toolbox, ToolDefinitionError
from sagaplan.activities.arguments import for_invoke, for_repeat
from sagaplan.activities.attempts import Attempt
from sagaplan.cli.lines import block
from sagaplan.engine.commands import Invoke
from tests.tools.stages import call_prepared, command, context, finish, prepare

Lower = Annotated[str, AfterValidator(str.lower)]
Prefixed = Annotated[str, AfterValidator(lambda text: f"id-{text}")]
UNSET = object()


def declare(function, **options):
    return Toolbox().write(name="tool", **options)(function)


def taking(annotation):
    def function(value: annotation):
        return value

    return declare(function)


def seen(tool, **given):
    """The final arguments, and what the function returns when it is called with them."""
    prepared = prepare(tool, given)
    return prepared.final, call_prepared(tool, prepared)


class Line(BaseModel):
    sku: Prefixed
    quantity: int = 1


class Order(BaseModel):
    lines: list[Line]

    @field_validator("lines")
    @classmethod
    def by_sku(cls, lines):
        return sorted(lines, key=lambda line: line.sku)


class Ticket(BaseModel):
    title: Prefixed
    owner: Prefixed = "nobody"
    id: UUID = Field(default_factory=uuid4)


def test_each_item_of_a_reordered_list_keeps_its_own_defaults():
    prepared = prepare(taking(Order), {"value": {"lines": [{"sku": "z"}, {"sku": "a", "quantity": 500}]}})
    lines = [{"sku": "id-a", "quantity": 500}, {"sku": "id-z", "quantity": 1}]
    assert (prepared.final, prepared.defaults) == ({"value": {"lines": lines}}, ("value.lines.1.quantity",))


def test_a_made_default_beside_a_validator_that_changes_its_own_output():
    final, ticket = seen(taking(Ticket), value={"title": "a"})
    assert final == {"value": {"title": "id-a", "owner": "nobody", "id": str(ticket.id)}}
    assert (ticket.owner, ticket.model_dump(exclude_unset=True)) == ("nobody", {"title": "id-a"})


def test_defaults_with_no_json_form_are_left_to_python():
    class Limits(BaseModel):
        most: float = math.inf
        key: SecretStr = SecretStr("hidden")

    def search(limits: Limits, a: float = math.nan, b=UNSET, c: float = Field(-math.inf)):
        return limits.most, limits.key.get_secret_value(), math.isnan(a), b is UNSET, c

    tool = declare(search)
    assert seen(tool, limits={}) == ({"limits": {}}, (math.inf, "hidden", True, True, -math.inf))
    assert '"default"' not in json.dumps(tool.spec.input_schema, allow_nan=False)


def test_a_default_may_stand_in_the_annotation():
    assert seen(taking(Annotated[int, Field(default=3)])) == ({"value": 3}, 3)


def test_serializers_hide_nothing_from_the_approver():
    class Payment(BaseModel):
        cents: int = Field(serialization_alias="amount")
        payee: str = Field(exclude=True)

        @field_serializer("cents")
        def rounded(self, cents):
            return "about 5"

        @computed_field
        def euros(self) -> float: ...

    given = {"cents": 512, "payee": "ana"}
    assert seen(taking(Payment), value=given)[0] == {"value": given}


class Header(TypedDict):
    sender: Annotated[Lower, Field(alias="From")]


@dataclass
class Route:
    target: Annotated[Lower, Field(alias="To")]


class Span(NamedTuple):
    start: int
    end: float = math.inf


class Nested(BaseModel):
    city: Lower = Field(validation_alias=AliasPath("address", "city"))


@pytest.mark.parametrize(
    ("annotation", "given", "final", "value"),
    [
        (Header, {"From": "A"}, {"From": "a"}, {"sender": "a"}),
        (Route, {"To": "A"}, {"To": "a"}, Route("a")),
        (Nested, {"city": "A"}, {"city": "a"}, Nested(address={"city": "a"})),
        (Span, [1], [1], Span(1)),
        (set[int], [10, 9, 100], [9, 10, 100], {9, 10, 100}),
        (Decimal, 19.99, 19.99, Decimal("19.99")),
        (Decimal, "1.50", "1.50", Decimal("1.50")),
        (Annotated[Decimal, AfterValidator(lambda n: n / 3)], 1, str(Decimal(1) / 3), Decimal(1) / 3),
        (dict[int, Lower], {"1": "A"}, {"1": "a"}, {1: "a"}),
        (Iterable[Lower], ["A"], ["a"], ["a"]),
        (SecretStr, "word", "word", SecretStr("word")),
        (re.Pattern, "a+", "a+", re.compile("a+")),
        (list[Annotated[int, AfterValidator(range)]], [1, 2], [1, 2], [range(1), range(2)]),
    ],
)
def test_the_final_arguments_show_what_the_function_gets(annotation, given, final, value):
    assert seen(taking(annotation), value=given) == ({"value": final}, value)


def test_a_parameter_is_given_under_its_alias():
    def send(
        sender: Annotated[str, Field(alias="from")],
        copy: str = Field("c", validation_alias=AliasChoices("cc", "carbon")),
        text: str = Field("t", serialization_alias="body"),
    ):
        return sender, copy, text

    tool, expected = declare(send), ({"from": "a", "cc": "b", "text": "t"}, ("a", "b", "t"))
    assert list(tool.spec.input_schema["properties"]) == ["from", "cc", "text"]
    assert seen(tool, **{"from": "a", "cc": "b"}) == seen(tool, sender="a", carbon="b") == expected


def test_a_value_that_cannot_be_had_again_fails_before_anyone_is_asked_and_needs_no_second_try_ungated():
    counter = itertools.count()
    tool = taking(Annotated[str, AfterValidator(lambda text: f"{text}{next(counter)}")])
    call = for_invoke(tool, command(Invoke, tool), {"value": "a"}, None)
    assert call.final == call.keywords == {"value": "a0"}
    with pytest.raises(SagaplanError, match="give 'value' a different value each time"):
        prepare(tool, {"value": "a"})


def test_an_edit_is_validated_once_and_leaves_the_other_arguments_as_they_were_shown():
    def file(ticket: Ticket, queue: Prefixed, team: Prefixed): ...

    tool = declare(file)
    first = prepare(tool, {"ticket": {"title": "a"}, "queue": "q", "team": "t"})
    edited = prepare(tool, first.given, {"queue": "r", "team": first.final["team"]}, first.final)
    assert edited.final == first.final | {"queue": "id-r"}


def stock(db: socket.socket, sku: str, tenant: str, key: str) -> str:
    """Count the stock."""
    return f"{db} {sku} {tenant} {key}"


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Stock:
    async def __call__(self, db: socket.socket, sku: str, tenant: str, key: str) -> str:
        """Count the stock."""
        return stock(db, sku, tenant, key)

    @passing_on
    def count(self, db: socket.socket, sku: str, tenant: str, key: str) -> str:
        """Count the stock."""
        return stock(db, sku, tenant, key)


def bind(function):
    return functools.partial(function, "db", tenant="ours", key="k")


@pytest.mark.parametrize(
    "function",
    [
        bind(stock),
        bind(Stock()),
        bind(Stock().count),
        passing_on(bind(stock)),
        functools.update_wrapper(bind(stock), stock),
        functools.partial(passing_on(functools.partial(stock, "db", key="k")), tenant="ours"),
        Toolbox().read(bind(stock)),
    ],
)
def test_what_a_partial_binds_is_hidden_and_fixed(function):
    tool = declare(function)
    assert (tool.spec.description, tool.spec.output_schema) == ("Count the stock.", {"type": "string"})
    assert tool.spec.input_schema["properties"] == {"sku": {"type": "string"}}
    assert seen(tool, sku="a") == ({"sku": "a"}, "db a ours k")
    with pytest.raises(SagaplanError, match="tenant: the tool's author has fixed"):
        prepare(tool, {"sku": "a"}, {"tenant": "theirs"})


@pytest.mark.parametrize(
    "undo",
    [
        functools.partial(lambda tenant, result: (tenant, result), tenant="ours"),
        lambda result, ctx, /: ("ours", result),
        lambda result, **more: ("ours", result),
    ],
)
def test_a_compensation_gets_the_result_in_its_first_free_parameter(undo):
    tool = declare(lambda: 1)
    tool.compensate(undo)
    assert finish(tool.undo_job(context(tool, {}), 7)) == ("ours", 7)


def generator(value=None):
    yield


async def async_generator(value=None):
    yield


class Generating:
    def __call__(self, value=None):
        yield


@pytest.mark.parametrize("function", [generator, async_generator, Generating(), functools.partial(generator)])
@pytest.mark.parametrize(
    "use",
    [
        declare,
        lambda function: Toolbox().add("tool", function, input_schema={}),
        lambda function: declare(lambda: 1).prepare(function),
        lambda function: declare(lambda: 1).compensate(function),
        lambda function: Approval(when=function),
        lambda function: Toolbox().on("run_ended")(function),
    ],
)
def test_a_generator_is_refused(use, function):
    with pytest.raises(ToolDefinitionError, match="is a generator"):
        use(function)


@pytest.mark.parametrize(
    "job",
    [
        passing_on(generator),
        passing_on(async_generator),
        contextlib.contextmanager(generator),
        lambda: (n for n in [1]),
    ],
)
async def test_a_generator_that_is_returned_unread_is_no_success(job):
    ending = await Attempt(job, 10, None).ending()
    assert (ending.error.code, ending.outcome_unknown) == ("INVALID_RESULT", True)


async def test_a_generator_expression_is_a_result():
    ending = await Attempt(lambda: (n for n in [1]), 10, None, declare(lambda: 1).returns.dump).ending()
    assert ending.value.data == [1]


def by_path(city: str = Field(validation_alias=AliasPath("address", "city"))): ...
def twice(a: Annotated[int, Field(alias="b")], b: int): ...


@pytest.mark.parametrize(("function", "reason"), [(by_path, "read from a path"), (twice, "Two parameters")])
def test_an_alias_that_no_plan_could_give_is_refused(function, reason):
    with pytest.raises(ToolDefinitionError, match=reason):
        declare(function)


def remote(function=lambda **args: args, limit=10):
    fields = {"query": {"type": "string"}, "limit": {"type": "integer", "default": limit}}
    return Toolbox().add("tool", function, input_schema={"type": "object", "properties": fields})


def test_a_remote_tool_is_sent_only_what_the_plan_gave():
    assert seen(remote(), query="a") == ({"query": "a", "limit": 10}, {"query": "a"})
    assert seen(remote(), query="a", limit=10)[1] == {"query": "a", "limit": 10}
    assert seen(remote(lambda query, limit: limit), query="a")[1] == 10
    assert seen(remote(functools.partial(lambda **args: args, limit=3))) == ({}, {"limit": 3})


def test_a_remote_tool_is_told_the_approved_default_once_its_own_has_changed():
    assert call_prepared(remote(), prepare(remote(), {}), remote(limit=500)) == {"limit": 10}


def test_an_approved_call_keeps_its_defaults_and_takes_new_ones():
    class Terms(BaseModel):
        days: int = 30

    def pay(terms: Terms, currency: str = "EUR"): ...

    old = declare(pay)

    class Terms(BaseModel):
        days: int = 60
        interest: int = 2

    def pay(terms: Terms, currency: str = "USD", express: bool = True, note: str = Field("n")):
        return terms.days, terms.interest, terms.model_fields_set, currency, express, note

    called = call_prepared(old, prepare(old, {"terms": {}}), declare(pay))
    assert called == (30, 2, set(), "EUR", True, "n")


def test_a_new_validator_never_alters_what_was_approved():
    with pytest.raises(SagaplanError, match="changed how it converts the argument 'value'") as caught:
        call_prepared(taking(str), prepare(taking(str), {"value": "A"}), taking(Lower))
    assert caught.value.code == "TOOL_CHANGED"


def test_arguments_that_the_first_release_stored_run_as_they_would_have():
    def file(ctx: Context, title: Prefixed, tenant: str): ...

    tool = declare(functools.partial(file, tenant="ours"))
    old = {"title": "a", "tenant": "ours"}
    approved = for_invoke(tool, command(Invoke, tool, final=True), old, None)
    assert (approved.final, approved.keywords) == (old, {"title": "id-a"})
    ungated = command(Invoke, tool)
    assert for_repeat(tool, ungated, for_invoke(tool, ungated, {"title": "a"}, None), old) == {
        "title": "id-a"
    }


def test_a_repeat_has_the_ledgers_values_whatever_the_plan_gives():
    tool = taking(Lower)
    invoke = command(Invoke, tool)
    wanted = for_invoke(tool, invoke, {"value": "B"}, None)
    assert for_repeat(tool, invoke, wanted, {"value": "a"}) == {"value": "a"}


def test_the_terminal_marks_defaults():
    args = {"lines": [{"sku": "a", "quantity": 1}], "terms": {"days": 30}, "term": 1}
    lines = block("Arguments:", args, limit=500, full_command="", defaults=["terms", "lines.0.quantity"])
    assert [line.plain for line in lines] == [
        "  Arguments:",
        "    lines:",
        '      - sku: "a"',
        "        quantity: 1  (default)",
        '    terms: {"days": 30}  (default)',
        "    term: 1",
    ]


def test_a_default_factory_reads_earlier_parameters_by_their_names():
    def function(
        size: Annotated[int, Field(alias="n")],
        twice: Annotated[int, Field(default_factory=lambda data: data["size"] * 2)],
        more: int = Field(default_factory=lambda data: data["twice"] + 1),
    ):
        return twice, more

    assert seen(declare(function), n=2) == ({"n": 2, "twice": 4, "more": 5}, (4, 5))
