"""A hand-written workflow on bare Temporal: one activity a step, and no record but the history."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from benchmarks.speed.graphs import Node, Work


@activity.defn
async def step(seconds: float) -> int:
    return await Work.step(seconds)


# Out of the sandbox, as sagaplan's is, so that the sandbox's cost is not counted in sagaplan's favour.
@workflow.defn(sandboxed=False)
class Graph:
    @workflow.run
    async def run(self, graph: list[Node]) -> int:
        tasks: dict[str, asyncio.Task[int]] = {}

        async def one(node: Node) -> int:
            for need in node.needs:
                await tasks[need]
            return await workflow.execute_activity(
                step, node.seconds, start_to_close_timeout=timedelta(seconds=60)
            )

        for node in graph:
            tasks[node.id] = asyncio.create_task(one(node))
        return sum(await asyncio.gather(*tasks.values()))


class Bare:
    def __init__(self, name: str, client: Client, eager: bool) -> None:
        self.name, self._client, self._eager = name, client, eager

    def compile(self, graph):
        return lambda: self._client.execute_workflow(
            Graph.run, graph, id=uuid.uuid4().hex, task_queue="bare", request_eager_start=self._eager
        )


@asynccontextmanager
async def tuned(address: str):
    client = await Client.connect(address)
    async with Worker(client, task_queue="bare", workflows=[Graph], activities=[step]):
        yield Bare("tuned Temporal", client, eager=True)


@asynccontextmanager
async def stock(program: str, database: str):
    started = WorkflowEnvironment.start_local(
        dev_server_existing_path=program, dev_server_database_filename=database, dev_server_log_level="never"
    )
    async with (
        await started as server,
        Worker(server.client, task_queue="bare", workflows=[Graph], activities=[step]),
    ):
        yield Bare("stock Temporal", server.client, eager=False)
