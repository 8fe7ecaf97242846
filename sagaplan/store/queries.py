"""Reading runs and their events. None of this needs a worker."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any, get_args

from sqlalchemy import ColumnElement, Connection, bindparam, func, select, tuple_

from sagaplan.engine import machine
from sagaplan.engine.decisions import Action
from sagaplan.engine.events import Event, StepFailed
from sagaplan.engine.ids import CallPath
from sagaplan.engine.records import CallRecord
from sagaplan.engine.values import Failure, Value
from sagaplan.errors import NotFound
from sagaplan.plan.jsondata import encode
from sagaplan.plan.sealed import masked
from sagaplan.store import blobs, call_facts, calls, ledger, requests, runs, step_tree, tables, termination
from sagaplan.store.search import matcher
from sagaplan.store.step_tree import Branch
from sagaplan.store.views import (
    WHOLE,
    FailedAttempt,
    FailedItem,
    RevisionView,
    RunSummary,
    RunView,
    StepView,
    Usage,
    ValueLimits,
)

EVENT_RESULT_BYTES = 1 << 20
_SEARCH_BATCH = 1000

_tried, _spent = tables.attempts.c, tables.model_calls.c
_FAILED = select(tables.attempts).where(_tried.run == bindparam("of")).order_by(_tried.at)
_USAGE = select(func.count(), func.sum(_spent.input_tokens), func.sum(_spent.output_tokens)).where(
    _spent.run == bindparam("of")
)


def view(connection: Connection, run: str, *, values: bool = True, limits: ValueLimits = WHOLE) -> RunView:
    """Without `values`, the steps come without their arguments and results."""
    row = runs.get(connection, run)
    revision = runs.latest_revision(connection, run)
    rows = calls.rows(connection, run)
    _bring_up_to_date(connection, row, rows)
    reader = blobs.Reader(connection)
    for_requests = blobs.Allowance(reader, limits.requests)
    asked = [] if row.ended else requests.open_requests(connection, run, allowance=for_requests)
    branches = list(step_tree.walk(step_tree.arrange(revision.outline if revision else [], rows)))
    failed = _failed_attempts(connection, run)
    attention = [call.id for call in rows.values() if call.attention and not row.ended]
    actions = _actions(connection, run, attention)
    values_of = _step_values(reader, limits) if values else lambda record: {}
    facts = call_facts.of(connection, row, branches)

    def step_of(branch: Branch, call: str) -> StepView:
        return _step(branch, failed[call], actions.get(call, []), values_of(branch.record) | facts[call])

    return RunView.model_validate(
        row.model_dump(exclude={"plan", "inputs"})
        | {
            "actor": row.options.actor.name,
            "result": reader.shown(row.result),
            "standing": list(dict.fromkeys(e.call for e in ledger.standing(connection, row.chain))),
            "steps": [step_of(one, one.path.id) for one in branches],
            "failed_items": [item for one in branches for item in _failed_items(reader, one)],
            "approvals": [request for request in asked if request.kind != "question"],
            "questions": [request for request in asked if request.kind == "question"],
            "attention": attention,
            "usage": usage(connection, run),
            "revision": revision.number if revision else None,
        }
    )


def step_view(connection: Connection, run: str, call: str) -> StepView:
    """One step, item or call with its values whole. It reads only the calls around it and under it."""
    row = runs.get(connection, run)
    revision, path = runs.latest_revision(connection, run), CallPath.parse(call)
    outline = revision.outline if revision and call.isprintable() else []
    rows = (
        calls.around(connection, run, path, has_parts=step_tree.has_parts(outline, path)) if outline else {}
    )
    _bring_up_to_date(connection, row, rows)
    branches = step_tree.walk(step_tree.arrange([one for one in outline if one["id"] == path.names[0]], rows))
    if (branch := next((one for one in branches if one.path.id == call), None)) is None:
        raise NotFound(f"Run {run!r} has no step {call[:200]!r}.", code="UNKNOWN_STEP")
    actions = _actions(connection, run, [call] if branch.record.attention and not row.ended else [])
    values = _step_values(blobs.Reader(connection), WHOLE)(branch.record)
    values |= call_facts.of(connection, row, [branch])[call]
    return _step(branch, _failed_attempts(connection, run, call)[call], actions.get(call, []), values)


def _bring_up_to_date(connection: Connection, run: runs.RunRow, rows: dict[str, CallRecord]) -> None:
    """Add what is certain, although no workflow has logged it."""
    if run.ended:
        termination.follow_late_ends(connection, run, rows)
    else:
        _fail_lapsed(connection, run.id, rows)


def _fail_lapsed(connection: Connection, run: str, rows: dict[str, CallRecord]) -> None:
    for step in requests.lapsed_steps(connection, run) & rows.keys():
        machine.follow(rows[step], StepFailed(step=step))
        rows[step].error = Failure(code="APPROVAL_EXPIRED", message="Nobody decided in time.", step=step)


def _step_values(reader: blobs.Reader, limits: ValueLimits) -> Callable[[CallRecord], dict[str, Any]]:
    for_args, for_results = blobs.Allowance(reader, limits.args), blobs.Allowance(reader, limits.results)

    def values_of(record: CallRecord) -> dict[str, Any]:
        args, args_omitted = for_args.shown(args=record.args)
        result, result_omitted = for_results.shown(result=record.result)
        return args | result | {"omitted": args_omitted + result_omitted}

    return values_of


def _step(
    branch: Branch, failed: list[FailedAttempt], actions: list[Action], values: dict[str, Any]
) -> StepView:
    row, path, step = branch.record, branch.path, branch.step
    tried = max((one.number for one in failed if one.phase != "undo"), default=0)
    fields = vars(row) | {
        "status": branch.status,
        "parent": branch.parent,
        "kind": "tool" if row.tool and not path.is_step else step["kind"],
        "attempts": max(row.attempts, tried, int(branch.status == "running" and row.tool is not None)),
        "failed_attempts": failed,
        "degraded": row.variant > 0 or any(member.record.left_out for member in branch.members),
        "reason": masked(row.reason),
        "left_out": bool(row.left_out),
        "actions": actions,
        "awaits": branch.awaits,
        "args": None,
        "result": None,
        **values,
    }
    if path.is_step:
        needs = [CallPath(name, block=path.block).id for name in step["needs"]]
        fields |= {"description": step["description"], "needs": needs, "loop": step.get("loop", False)}
    return StepView.model_validate(fields)


def _failed_items(reader: blobs.Reader, whole: Branch) -> list[FailedItem]:
    if not (left_out := [member.record for member in whole.members if member.record.left_out]):
        return []
    items = reader.shown(whole.record.args) or []
    return [
        FailedItem(id=one.id, step=one.step, index=one.item, item=items[one.item], error=one.error)
        for one in left_out
        if one.error and one.item is not None and one.item < len(items)
    ]


def _actions(connection: Connection, run: str, calls: list[str]) -> dict[str, list[Action]]:
    """The resolutions that each of these calls will take."""
    log = tables.events.c
    query = select(log.step, log.data).where(log.run == run, log.type == "attention_needed")
    query = query.where(log.step == calls[0]) if len(calls) == 1 else query
    latest = dict(connection.execute(query.order_by(log.number)).all()) if calls else {}
    return {
        call: [one for one in get_args(Action) if one != "retry" or latest.get(call, {}).get("retry", True)]
        for call in calls
    }


def _failed_attempts(
    connection: Connection, run: str, call: str | None = None
) -> defaultdict[str, list[FailedAttempt]]:
    found: defaultdict[str, list[FailedAttempt]] = defaultdict(list)
    for row in connection.execute(
        _FAILED if call is None else _FAILED.where(_tried.call == call), {"of": run}
    ):
        found[row.call].append(FailedAttempt(phase=row.phase, number=row.number, at=row.at, **row.error))
    return found


def usage(connection: Connection, run: str) -> Usage:
    count, taken, given = connection.execute(_USAGE, {"of": run}).one()
    return Usage(model_calls=count, input_tokens=taken or 0, output_tokens=given or 0)


def revisions(connection: Connection, run: str) -> list[RevisionView]:
    runs.progress(connection, run)
    return [
        RevisionView.model_validate(one.model_dump() | {"plan": blobs.shown(connection, one.plan)})
        for one in runs.revisions_of(connection, run)
    ]


def events(
    connection: Connection,
    run: str,
    after: int = 0,
    limit: int = 500,
    types: Collection[str] | None = None,
    *,
    brief: bool = False,
) -> list[Event]:
    """A large result gives only its size. With `brief`, so do large arguments, previews and lists."""
    log = tables.events.c
    query = select(tables.events).where(log.run == run, log.number > after).order_by(log.number).limit(limit)
    found, reader = [], blobs.Reader(connection)
    for row in connection.execute(query if types is None else query.where(log.type.in_(types))).all():
        data = masked(row.data) | {name: _part(reader, name, part, brief) for name, part in row.parts.items()}
        found.append(Event(run=run, number=row.number, type=row.type, at=row.at, step=row.step, data=data))
    return found


def _part(reader: blobs.Reader, name: str, part: dict[str, Any], brief: bool) -> Any:
    is_cut = name == "result" or (brief and name in ("args", "prepared", "items"))
    if is_cut and part.get("size", 0) > EVENT_RESULT_BYTES:
        return {"omitted_bytes": part["size"]}
    return reader.shown(part)


def values_with(connection: Connection, run: str, text: str) -> Iterator[Any]:
    """Yield the run's values that have this text in their JSON, loading one at a time and each only once."""
    table, asked = tables.calls.c, tables.requests.c
    queries = [select(tables.runs.c.result).where(tables.runs.c.id == run)]
    queries += [select(column).where(table.run == run) for column in (table.result, table.args)]
    queries += [select(column).where(asked.run == run) for column in (asked.args, asked.prepared)]
    for query in queries:
        for value in map(Value.model_validate, filter(None, connection.scalars(query.distinct()).all())):
            if text.encode() in (
                blobs.fetch(connection, value.handle) if value.handle else encode(value.data)
            ):
                yield blobs.shown(connection, value)


def summaries(
    connection: Connection,
    *,
    statuses: Collection[str] = (),
    queue: str | None = None,
    before: str | None = None,
    limit: int = 50,
    search: str = "",
    where: ColumnElement[bool] | None = None,
) -> list[RunSummary]:
    """Newest first. `before` is the id of the last run of the page before."""
    table = tables.runs.c
    query = select(*(table[name] for name in RunSummary.model_fields))
    if statuses:
        query = query.where(table.status.in_(statuses))
    if queue is not None:
        query = query.where(table.queue == queue)
    if before is not None:
        query = query.where(
            tuple_(table.created_at, table.id) < (runs.get(connection, before).created_at, before)
        )
    if where is not None:
        query = query.where(where)
    query = query.order_by(table.created_at.desc(), table.id.desc())
    query = query.execution_options(yield_per=_SEARCH_BATCH) if search.strip() else query.limit(limit)
    with connection.execute(query) as rows:
        found = islice(filter(matcher(search), rows), limit)
        return [RunSummary.model_validate(row._asdict()) for row in found]
