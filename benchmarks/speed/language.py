"""What `value` steps and nested blocks add to the calls that a plan makes."""

from functools import partial

from benchmarks.speed.report import figure, interleaved, show
from sagaplan import Plan
from tests.support.fixtures import history

_VALUES, _BLOCKS, _STEPS_A_BLOCK = 50, 1000, 3


async def values(rig):
    steps = [{"id": "v0", "value": 1}]
    steps += [{"id": f"v{at}", "value": f"${{v{at - 1} + 1}}"} for at in range(1, _VALUES)]
    ours, plan = rig.ours[0], Plan(steps=steps, result=f"${{v{_VALUES - 1}}}")
    show(
        f"Chain of {_VALUES} value steps", await interleaved({"": partial(ours.finish, plan)}, 0, rig.rounds)
    )
    outcome = await ours.finish(plan)
    assert outcome.result == _VALUES
    (events,) = await history(ours.client, outcome)
    scheduled = [event.activity_task_scheduled_event_attributes.activity_type.name for event in events]
    print(f"  => activities of the whole run: {[name for name in scheduled if name]}")


async def blocks(rig):
    """The same number of reads, as blocks of three in a row and as one flat `for_each`."""
    chain = [
        {"id": f"s{at}", "tool": "read", "after": [f"s{at - 1}"] if at else []}
        for at in range(_STEPS_A_BLOCK)
    ]
    calls = _BLOCKS * _STEPS_A_BLOCK

    def over(count, body):
        plan = Plan(
            inputs={"all": {"type": "array"}}, steps=[{"id": "each", "for_each": "${inputs.all}", **body}]
        )
        return partial(rig.ours[0].finish, plan, inputs={"all": list(range(count))})

    runs = {"flat": over(calls, {"tool": "read"}), "blocks": over(_BLOCKS, {"steps": chain})}
    samples = await interleaved(runs, calls, min(rig.rounds, 2))
    took = show(f"A for_each of {calls:,} reads, for each read", samples, scale=1000 / calls)
    figure("blocks over flat", took["blocks"] / took["flat"])
