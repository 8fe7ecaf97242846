"""Real tools of LangChain, pydantic-ai and the OpenAI Agents SDK, as steps of a saga."""

import inspect
import threading
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from sagaplan import Context, Plan, ToolDefinitionError, ToolError
from tests.support.fixtures import step
from tests.support.rig import seen

pytestmark = pytest.mark.slow


class Seat(BaseModel):
    row: int
    holder: str


def langchain(function, **options):
    from langchain_core.tools import StructuredTool

    kind = "coroutine" if inspect.iscoroutinefunction(function) else "func"
    return StructuredTool.from_function(**{kind: function}, handle_tool_error=True, **options)


def pydantic_ai(function, **options):
    from pydantic_ai import Tool

    return Tool(function, **options)


def openai_agents(function, **options):
    from agents import function_tool

    return function_tool(function, **options)


@pytest.fixture(params=[langchain, pydantic_ai, openai_agents])
def wrap(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def seats(request, tools, wrap):
    from langchain_core.tools import ToolException

    effects = []

    def book(seat: Seat, note: str | None = None, copies: int = 1) -> Seat:
        """Book a seat."""
        effects.append(("book", seat.row, note, copies))
        if seat.row == 13:
            raise ToolException("The line dropped.")
        if seat.row == 14:
            raise ToolError("That row is closed.", code="CLOSED")
        return seat

    async def book_async(seat: Seat, note: str | None = None, copies: int = 1) -> Seat:
        """Book a seat."""
        return book(seat, note, copies)

    adopted = tools.adopt(wrap(book if request.param == "sync" else book_async), effect="write", name="book")

    @adopted.compensate
    def release(ctx: Context, result: Seat | None) -> None:
        effects.append(("release", ctx.args["seat"]["row"], result and result.holder))

    return effects


def booking(name, row, holder="ana", **more):
    return step(name, "book", {"seat": {"row": row, "holder": holder}}, **more)


@pytest.mark.parametrize(("row", "undone"), [(13, [("release", 13, None)]), (14, [])])
async def test_a_failure_is_never_taken_for_a_result(start, seats, row, undone):
    view = await (await start([booking("first", 1), booking("second", row, "${first.holder}")])).result()
    assert view.status == "failed"
    assert seats == [("book", 1, None, 1), ("book", row, None, 1), *undone, ("release", 1, "ana")]


def test_the_check_knows_the_arguments_and_the_result(tools, seats):
    def problems(*steps):
        return [one.code for one in tools.check(Plan.model_validate({"steps": list(steps)})).problems]

    assert tools.get("book").spec.description == "Book a seat."
    assert problems(booking("it", 1)) == []
    assert problems(booking("it", "front"))
    assert problems(step("it", "book", {"seat": {"row": 1, "holder": "a"}, "copys": 2}))
    assert problems(booking("it", 1), booking("next", 2, "${it.holdr}"))


async def test_a_sync_tool_that_outlives_its_timeout_ends_before_it_is_compensated(start, tools, wrap):
    effects, may_end = [], threading.Event()

    def slow() -> int:
        """Take a while."""
        may_end.wait(60)
        effects.append("slow")
        return 1

    tools.adopt(wrap(slow), effect="write", timeout=0.2).compensate(lambda: effects.append("undo"))
    run = await start([step("it", "slow")])
    await seen(run.status, lambda view: view.notes)
    may_end.set()
    await run.result()
    assert effects[0] == "slow"


def test_the_approval_and_timeout_that_the_author_set_are_kept(tools):
    def pay(cents: int) -> int:
        return cents

    async def pay_later(cents: int) -> int:
        return cents

    for foreign in (
        pydantic_ai(pay, requires_approval=True, timeout=7),
        openai_agents(pay_later, needs_approval=True, timeout=7),
    ):
        adopted = tools.adopt(foreign, effect="write")
        adopted.compensate(lambda: None)
        assert adopted.spec.policy.gate and adopted.spec.policy.attempt_policy.timeout == 7


def test_what_only_an_agent_can_apply_is_refused(tools):
    from agents import tool_input_guardrail
    from langchain_core.tools import InjectedToolArg

    def pay(cents: int) -> int:
        return cents

    def injected(cents: int, user: Annotated[str, InjectedToolArg]) -> int:
        """Pay."""

    for foreign, named in [
        (pydantic_ai(pay, prepare=lambda ctx, definition: None), "a prepare function"),
        (openai_agents(pay, is_enabled=False), "is_enabled"),
        (openai_agents(pay, tool_input_guardrails=[tool_input_guardrail(lambda data: None)]), "guardrails"),
        (langchain(injected), "injected argument 'user'"),
        (pay, "tools.read or tools.write"),
        ([pydantic_ai(pay)], "one tool at a time"),
    ]:
        with pytest.raises(ToolDefinitionError, match=named):
            tools.adopt(foreign, effect="read")


async def test_every_kind_of_langchain_tool_gives_all_of_its_result(start, tools):
    from langchain_core.tools import BaseTool, StructuredTool, Tool

    class Double(BaseTool):
        name: str = "double"
        description: str = "Double it."

        def _run(self, n: int) -> int:
            return n * 2

    def both(n: int) -> tuple[str, list[int]]:
        """Give words and data."""
        return "found", [n]

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    for foreign in (
        Double(),
        Tool("shout", str.upper, "Shout."),
        langchain(both, response_format="content_and_artifact"),
        StructuredTool(name="raw", description="Raw.", args_schema=schema, func=lambda n: {"n": n}),
    ):
        tools.adopt(foreign, effect="read")
    steps = [step(name, name, {"n": 2}) for name in ("double", "both", "raw")]
    steps.append(step("shout", "shout", {"tool_input": "hi"}))
    view = await (
        await start(steps, plan={"result": ["${double}", "${both}", "${raw}", "${shout}"]})
    ).result()
    assert view.result == [4, {"content": "found", "artifact": [2]}, {"n": 2}, "HI"]


async def test_each_framework_gets_the_deps_and_the_key_where_it_expects_them(start, tools):
    from agents.tool_context import ToolContext
    from langchain_core.runnables import RunnableConfig
    from pydantic_ai import RunContext

    got = []

    @tools.lifespan
    @asynccontextmanager
    async def pool():
        yield "the pool"

    def a(config: RunnableConfig) -> None:
        """Look."""
        got.append(
            (config["configurable"]["sagaplan"].deps, config["configurable"]["sagaplan"].idempotency_key)
        )

    def b(ctx: RunContext[str]) -> None:
        got.append((ctx.deps, ctx.tool_call_id))

    def c(ctx: ToolContext[str]) -> None:
        got.append((ctx.context, ctx.tool_call_id))

    for foreign in (langchain(a), pydantic_ai(b), openai_agents(c)):
        tools.adopt(foreign, effect="read")
    await (await start([step(name, name) for name in "abc"])).result()
    assert [deps for deps, _ in got] == ["the pool"] * 3
    assert len({key for _, key in got if key}) == 3


async def test_aliases_messages_and_approvals_mean_what_they_do_in_the_framework(start, tools):
    from langchain_core.messages import ToolMessage
    from pydantic_ai import ApprovalRequired, RunContext

    got = []

    class Mail(BaseModel):
        sender: str = Field("nobody", alias="from")

    def mail(sender: str = "nobody") -> ToolMessage:
        """Send."""
        got.append(sender)
        return ToolMessage("It bounced.", tool_call_id="x", status="error")

    def careful(ctx: RunContext[None]) -> None:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        got.append("approved")

    tools.adopt(pydantic_ai(careful), effect="write", approval=True)
    tools.adopt(langchain(mail, args_schema=Mail), effect="write").compensate(lambda: got.append("undo"))
    run = await start([step("a", "careful"), step("b", "mail", {"from": "me"}, after=["a"])])
    await run.wait()
    await run.approve("a")
    assert "It bounced." in (await run.result()).error.message
    assert got == ["approved", "me", "undo"]
