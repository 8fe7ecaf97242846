"""Published gold plans run on Temporal, and the right values reach each call."""

import asyncio

from sagaplan import Context, Plan
from tests.support import nestools


async def test_fifty_nestools_plans_pass_the_right_values(start, tools):
    tasks = nestools.tasks()[::10]
    received, returned = {}, {}

    def function_for(api):
        async def call(ctx: Context, **args):
            result = nestools.sample_result(api, seed=int(ctx.step_id.removeprefix("call_")))
            received.setdefault(ctx.run_id, {})[ctx.step_id] = args
            returned.setdefault(ctx.run_id, {})[ctx.step_id] = result
            return result

        return call

    plans = []
    for number, task in enumerate(tasks):
        tools.include(nestools.toolbox(task, function_for), prefix=f"t{number}")
        steps = nestools.plan(task).document()["steps"]
        plans.append(Plan(steps=[step | {"tool": f"t{number}.{step['tool']}"} for step in steps]))
    runs = [await start(plan) for plan in plans]
    outcomes = await asyncio.gather(*(run.result() for run in runs))

    assert [outcome.status for outcome in outcomes] == ["completed"] * 50
    for task, run in zip(tasks, runs, strict=True):
        assert received[run.id] == nestools.gold_arguments(task, returned[run.id])
