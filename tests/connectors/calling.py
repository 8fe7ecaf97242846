"""Calling a tool's parts as a worker does, without Temporal."""

import inspect
import uuid
from dataclasses import replace
from typing import Any

from sagaplan import Context, Toolbox


async def _finish(job: Any) -> Any:
    value = job()
    return await value if inspect.isawaitable(value) else value


class Call:
    def __init__(self, tools: Toolbox, name: str, /, **args: Any) -> None:
        tool = tools.get(name)
        assert tool, f"{name} is not among {list(tools.specs())}"
        self.tool = tool
        self.given = args
        self.ctx = Context(
            run_id="run",
            step_id="step",
            idempotency_key=uuid.uuid4().hex,
            args=tool.parameters.complete(args),
        )

    async def prepare(self) -> Any:
        if job := self.tool.prepare_job(self.ctx):
            self.ctx = replace(self.ctx, prepared=await _finish(job))
        return self.ctx.prepared

    async def attempt(self) -> Any:
        keywords = self.tool.parameters.keywords(self.ctx.args, self.given)
        return self.tool.returns.dump(await _finish(self.tool.call_job(self.ctx, keywords)))

    async def run(self) -> Any:
        await self.prepare()
        return await self.attempt()

    async def undo(self, result: Any) -> None:
        await _finish(self.tool.undo_job(self.ctx, result))


async def call(tools: Toolbox, name: str, /, **args: Any) -> Any:
    return await Call(tools, name, **args).run()
