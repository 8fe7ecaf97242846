"""Over generated signatures, everything that looks at a call's arguments sees one value.

Each generated type carries its own account of what the final value must be.
"""

import dataclasses
import functools
import inspect
import math
import random
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, create_model, model_validator
from typing_extensions import TypedDict

from sagaplan import Approval, Context, File, Retry, ToolError
from sagaplan.activities.arguments import for_invoke
from sagaplan.engine.commands import Invoke
from sagaplan.plan.jsondata import digest
from sagaplan.store import ledger
from tests.support.fixtures import step
from tests.tools.stages import call_prepared, command, context, finish, prepare

ABSENT, UNSET = object(), object()


class Colour(Enum):
    RED = "red"


class Made:
    """Stands for the value of a default_factory."""

    def __eq__(self, other):
        return isinstance(other, str)


@dataclasses.dataclass
class Kind:
    annotation: Any
    draw: Callable[[], tuple[Any, Any]]
    """Gives a value for a plan, and the final value that it must become."""
    read: Callable[[Any, Any], Any] = lambda value, given: value
    """Gives the JSON of what the function got."""


@dataclasses.dataclass
class Member:
    name: str
    key: str
    kind: Kind
    default: Any = ...
    shown: Any = ABSENT


def typed(kind, write):
    def read(value, given):
        assert isinstance(value, kind)
        return write(value)

    return read


def leaf(rng):
    word, number = rng.choice(["Prod", " eu ", "é"]), rng.randrange(100)
    file = {"file": "0" * 64, "name": "a.txt", "media_type": "text/plain", "size": 1}
    annotation, given, final, *read = rng.choice(
        [
            (int, number, number),
            (float, number, float(number)),
            (Any, {"a": [word, None]}, {"a": [word, None]}),
            (
                Annotated[str, BeforeValidator(str.strip), AfterValidator(str.lower)],
                word,
                word.strip().lower(),
            ),
            (Annotated[str, AfterValidator(lambda text: f"id-{text}")], word, f"id-{word}"),
            (Annotated[int, AfterValidator(lambda n: n * 100)], number, number * 100),
            (Annotated[str, AfterValidator(str.split)], "a b", ["a", "b"]),
            (Decimal, 19.99, 19.99, typed(Decimal, float)),
            (Decimal, "1.50", "1.50", typed(Decimal, str)),
            (Colour, "red", "red", typed(Colour, lambda colour: colour.value)),
            (date, "2026-01-02", "2026-01-02", typed(date, date.isoformat)),
            (set[str], ["b", "c", "a"], ["a", "b", "c"], typed(set, sorted)),
            (File, file, file, typed(File, File.describe)),
        ]
    )
    return Kind(annotation, lambda: (given, final), *read)


def defaulted(rng, name):
    moment = typed(datetime, lambda at: at.isoformat().replace("+00:00", "Z"))
    kind, default, shown = rng.choice(
        [
            (Kind(int, lambda: (7, 7)), 1, 1),
            (Kind(Annotated[str, AfterValidator(lambda text: f"{text}!")], lambda: ("a", "a!")), "d", "d"),
            (Kind(float, lambda: (1.5, 1.5)), rng.choice([math.inf, math.nan]), ABSENT),
            (Kind(Any, lambda: (None, None)), UNSET, ABSENT),
            (Kind(UUID, lambda: (str(UUID(int=1)),) * 2, typed(UUID, str)), uuid4, Made()),
            (
                Kind(datetime, lambda: ("2026-01-02T03:04:00+00:00", "2026-01-02T03:04:00Z"), moment),
                now,
                Made(),
            ),
        ]
    )
    return Member(name, name, kind, default, shown)


def now():
    return datetime.now(UTC)


def members(rng, depth):
    required = [Member(f"r{n}", f"r{n}", kind_of(rng, depth)) for n in range(rng.randint(1, 2))]
    return required + [defaulted(rng, f"d{n}") for n in range(rng.randint(0, 2))]


def field_of(rng, member):
    """A pydantic default for a member, which may give it an alias."""
    options = rng.choice([{}, {"serialization_alias": "out"}, {"alias": "a"}, {"validation_alias": "v"}])
    options = {option: prefix + member.name for option, prefix in options.items()}
    member.key = options.get("alias") or options.get("validation_alias") or member.key
    if callable(member.default):
        return Field(default_factory=member.default, **options)
    return Field(member.default, **options) if options else member.default


def draw_members(rng, fields):
    given, final = {}, {}
    for member in fields:
        if member.default is ... or rng.random() < 0.4:
            given[member.key], final[member.key] = member.kind.draw()
        elif member.shown is not ABSENT:
            final[member.key] = member.shown
    return given, final


def read_members(fields, values, given):
    read = {}
    for member in fields:
        if member.key not in given and member.shown is ABSENT:
            assert repr(values[member.name]) in ("inf", "nan", repr(UNSET))
        else:
            read[member.key] = member.kind.read(values[member.name], given.get(member.key))
    return read


def model_of(rng, depth):
    fields, config = members(rng, depth), ConfigDict()
    if rng.random() < 0.3:
        # It would reach into a dataclass or a TypedDict too, so these members are plain.
        fields, config = members(rng, 0), ConfigDict(alias_generator=str.upper)
        for member in fields:
            member.key = member.name.upper()
    declared = {member.name: (member.kind.annotation, field_of(rng, member)) for member in fields}
    checks = {"check": model_validator(mode=rng.choice(["before", "after"]))(lambda value: value)}
    model = create_model("Model", __config__=config, __validators__=checks, **declared)

    def read(value, given):
        assert value.model_fields_set == {member.name for member in fields if member.key in given}
        return read_members(fields, vars(value), given)

    return Kind(model, lambda: draw_members(rng, fields), read)


def dataclass_of(rng, depth):
    fields = members(rng, depth)
    defaults = (
        {} if one.default is ... else {"default_factory" if callable(one.default) else "default": one.default}
        for one in fields
    )
    declared = [
        (one.name, one.kind.annotation, dataclasses.field(**default))
        for one, default in zip(fields, defaults, strict=True)
    ]
    return Kind(
        dataclasses.make_dataclass("Record", declared),
        lambda: draw_members(rng, fields),
        lambda value, given: read_members(fields, vars(value), given),
    )


def wrapped(rng, depth):
    inner = kind_of(rng, depth)

    def draw():
        given, final = inner.draw()
        return {"x": given}, {"x": final}

    annotation = rng.choice([dict[str, inner.annotation], TypedDict("Keys", {"x": inner.annotation})])
    return Kind(annotation, draw, lambda value, given: {"x": inner.read(value["x"], given["x"])})


def list_of(rng, depth):
    inner = kind_of(rng, depth)

    def draw():
        pairs = [inner.draw() for _ in range(rng.randint(0, 3))]
        return [given for given, _ in pairs], [final for _, final in pairs]

    return Kind(list[inner.annotation], draw, lambda value, given: list(map(inner.read, value, given)))


def kind_of(rng, depth):
    if depth == 0 or rng.random() < 0.4:
        return leaf(rng)
    return rng.choice([model_of, model_of, dataclass_of, wrapped, list_of])(rng, depth - 1)


def in_some_shape(rng, function):
    async def call(self, **values):
        return function(**values)

    def method(self, **values):
        return function(**values)

    def with_bound(first, *, tenant, **values):
        assert (first, tenant) == (1, "ours")
        return function(**values)

    own = list(inspect.signature(function).parameters.values())
    first = inspect.Parameter("first", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    for shape in (call, method, with_bound):
        extra = [inspect.Parameter("tenant", inspect.Parameter.KEYWORD_ONLY)] * (shape is with_bound)
        shape.__signature__ = inspect.Signature([first, *own, *extra])
        shape.__annotations__ = function.__annotations__
    holder = type("Holder", (), {"__call__": call, "method": method})()
    decorated = functools.wraps(function)(lambda **values: function(**values))
    partial = functools.partial(functools.partial(with_bound, 1), tenant="ours")
    return rng.choice([function, holder, holder.method, decorated, partial])


class Case:
    """A generated write with a gate, a prepare and a compensation, and what each of them saw."""

    def __init__(self, tools, seed):
        rng = random.Random(seed)
        fields, self.saw = members(rng, 3), {}
        defaults = {member.name: field_of(rng, member) for member in fields}
        self.given, self.expected = draw_members(rng, fields)

        def function(ctx, **values):
            self.saw["ctx.args"] = ctx.args
            self.saw["function"] = read_members(fields, defaults | values, self.given)
            return 1

        by_name = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        function.__annotations__ = {member.name: member.kind.annotation for member in fields}
        function.__signature__ = inspect.Signature(
            [by_name("ctx"), *(by_name(name, default=default) for name, default in defaults.items())]
        )
        gate = Approval(when=lambda args: self.saw.update(gate=args) or True)
        self.tool = tools.write(name=f"tool{seed}", approval=gate)(in_some_shape(rng, function))
        self.tool.prepare(lambda ctx: self.saw.update(prepare=ctx.args))
        self.tool.compensate(lambda ctx: self.saw.update(compensation=ctx.args))

    def assert_all_saw(self, final):
        assert final == self.expected, self.tool.name
        parts = ["gate", "prepare", "ctx.args", "function", "compensation"]
        assert self.saw == dict.fromkeys(parts, final), self.tool.name


def test_every_part_of_a_call_sees_one_value(tools):
    for seed in range(150):
        case = Case(tools, seed)
        tool, prepared = case.tool, prepare(case.tool, case.given)
        finish(tool.gate_job(prepared.final))
        finish(tool.prepare_job(context(tool, prepared.final)))
        call_prepared(tool, prepared)
        finish(tool.undo_job(context(tool, prepared.final), 1))
        case.assert_all_saw(prepared.final)

        ungated = for_invoke(tool, command(Invoke, tool), case.given, None)
        finish(tool.call_job(context(tool, ungated.final), ungated.keywords))
        assert case.saw["function"] == ungated.final == case.expected, seed


async def test_in_a_run_so_do_the_approver_and_the_ledger(start, client, tools):
    cases = {f"s{seed}": Case(tools, seed) for seed in range(8)}

    @tools.read
    def refuse():
        raise ToolError("No.")

    steps = [step(name, case.tool.name, case.given) for name, case in cases.items()]
    run = await start([*steps, step("end", "refuse", after=list(cases))])
    shown = {}
    async for event in run.events():
        if event.type == "approval_requested":
            shown |= {request.step: request for request in (await run.status()).approvals}
            await run.approve(event.request)
    assert (await run.result()).error.step == "end"

    rows = await client._session.store.read(lambda c: c.execute(ledger.ledger.select()).all())
    digests = {row.call: row.args_digest for row in rows if (row.run, row.phase) == (run.id, "write")}
    for name, case in cases.items():
        case.assert_all_saw(shown[name].args)
        assert digests[name] == digest(shown[name].args)
        assert {path for path in shown[name].defaults if "." not in path} == {*case.expected} - {*case.given}


@pytest.mark.parametrize("error", [ToolError("Busy.", retry=True), RuntimeError("Lost.")])
async def test_every_attempt_of_a_write_gets_the_same_made_default(start, tools, error):
    attempts = []

    @tools.write(approval=False, idempotent=True, retry=Retry(delay=0.01))
    def post(ctx: Context, id: Annotated[UUID, Field(default_factory=uuid4)]) -> None:
        attempts.extend([str(id), ctx.args["id"]])
        if ctx.attempt < 3:
            raise error

    assert (await (await start([step("post", "post")])).result()).status == "completed"
    assert attempts == attempts[:1] * 6


async def test_edits_are_validated_once_and_keep_what_was_shown(start, tools):
    prefixed, calls = Annotated[str, AfterValidator(lambda text: f"id-{text}")], []

    @tools.write(approval=Approval(quorum=2))
    def post(a: prefixed, b: prefixed, id: Annotated[UUID, Field(default_factory=uuid4)]) -> None:
        calls.append({"a": a, "b": b, "id": str(id)})

    run = await start([step("post", "post", {"a": "1", "b": "2"})])
    (request,) = (await run.wait()).approvals
    await run.approve("post", by="ana", args={"a": "3"})
    await run.approve("post", by="bo", args={"b": "4"})
    await run.approve("post", by="ana")
    await run.result()
    assert calls == [{"a": "id-3", "b": "id-4", "id": request.args["id"]}]
