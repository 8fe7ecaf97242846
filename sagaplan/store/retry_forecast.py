"""What a retry would do with a run's writes, read from what `engine/carryover.py` would keep."""

from dataclasses import dataclass, field

from sqlalchemy import Connection

from sagaplan.engine import carryover
from sagaplan.engine.ids import CallPath
from sagaplan.plan.checked import tool_of
from sagaplan.store import ledger, retries, runs
from sagaplan.store.runs import RunRow


@dataclass
class RetryForecast:
    run: str
    """The run whose records the retry starts from."""
    replans: bool = False
    kept: list[str] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)
    """The calls that were made and compensated, and will be made again."""
    remaining: list[str] = field(default_factory=list)
    """The steps that have other writes to make, if the plan's conditions lead there."""
    tools: dict[str, str] = field(default_factory=dict)


def of(connection: Connection, row: RunRow) -> RetryForecast:
    planned = retries.planned_ancestor(connection, row.model_copy(update={"lineage": row.chain}))
    if planned is None:
        return RetryForecast(row.id, replans=row.plan is None)
    run, revision = planned
    earlier = retries.as_left(connection, runs.get(connection, run), revision)
    carried, policies = carryover.carry_over(earlier), runs.policies_of(connection, run)
    over = {*carried.replaced, *(record.id for record in carried.records if record.status == "done")}

    def runs_again(path: CallPath) -> bool:
        outdated = carried.saga.origin(path.names[0]) in carried.saga.outdated
        finished = any({one.id, one.step_id} & over for one in path.ancestry)
        return path.names in earlier.plan and not outdated and not finished

    undone = {call: CallPath.parse(call) for name in row.chain for call in ledger.undone(connection, name)}
    repeated = {call: path for call, path in undone.items() if runs_again(path)}
    planned_tools = {names: tool for names, step, _ in earlier.plan.walk() if (tool := tool_of(step))}
    made_once = {path.names for path in repeated.values() if all(one.is_step for one in path.ancestry)}
    remaining = {
        ".".join(names): tool
        for names, tool in planned_tools.items()
        if tool in policies and policies[tool].writes and names not in made_once
        if runs_again(CallPath.parse(".".join(names)))
    }
    tools = {call: planned_tools.get(path.names) for call, path in repeated.items()}
    tools |= {call: write.tool for call, write in earlier.standing.items()}
    return RetryForecast(
        run,
        replans=any(carried.saga.origin(name) in carried.saga.outdated for name in earlier.plan.steps),
        kept=list(earlier.standing),
        repeated=sorted(
            repeated, key=lambda call: [(one.step, one.sort_key) for one in undone[call].ancestry[::-1]]
        ),
        remaining=list(remaining),
        tools=remaining | {call: tool for call, tool in tools.items() if tool},
    )
