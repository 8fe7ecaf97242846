"""LangGraph and DBOS, each recording every step in PostgreSQL."""

import asyncio
import operator
import uuid
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from dbos import DBOS
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.speed.graphs import Node, Work


class State(TypedDict):
    total: Annotated[int, operator.add]


class LangGraph:
    name = "LangGraph"

    def __init__(self, saver: AsyncPostgresSaver) -> None:
        self._saver = saver

    def compile(self, graph):
        def action(node: Node):
            async def act(state: State) -> State:
                return {"total": await Work.step(node.seconds)}

            return act

        builder = StateGraph(State)
        for node in graph:
            builder.add_node(node.id, action(node))
            builder.add_edge(node.needs if node.needs[1:] else next(iter(node.needs), START), node.id)
        compiled = builder.compile(checkpointer=self._saver)
        return lambda: compiled.ainvoke(
            {"total": 0},
            {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1000},
            durability="sync",
        )


@asynccontextmanager
async def langgraph(url: str):
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(
        url.replace("+psycopg", ""), kwargs=options, max_size=16, open=False
    ) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield LangGraph(saver)


@DBOS.step()
async def step(seconds: float) -> int:
    return await Work.step(seconds)


@DBOS.workflow()
async def rounds(work: list[list[float]]) -> int:
    # DBOS needs steps to start in a fixed order, so a graph runs as rounds of concurrent steps.
    return sum([sum(await asyncio.gather(*map(step, durations))) for durations in work])


class Dbos:
    name = "DBOS"

    def compile(self, graph):
        depth: dict[str, int] = {}
        for node in graph:
            depth[node.id] = max((depth[need] + 1 for need in node.needs), default=0)
        work = [
            [node.seconds for node in graph if depth[node.id] == at] for at in range(max(depth.values()) + 1)
        ]
        return lambda: rounds(work)


@asynccontextmanager
async def dbos(url: str):
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    await asyncio.to_thread(DBOS.launch)
    try:
        yield Dbos()
    finally:
        await asyncio.to_thread(DBOS.destroy)
