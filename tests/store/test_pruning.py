import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import func, select
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from sagaplan import File, Plan, ToolError
from sagaplan.cli.app import main
from sagaplan.engine import events
from sagaplan.engine.events import PendingEvent
from sagaplan.engine.values import Value
from sagaplan.errors import BadInput, NotFound
from sagaplan.store import blobs, event_log, ledger, pruning, runs, tables
from sagaplan.store.database import transaction
from sagaplan.store.metrics import counters
from sagaplan.telemetry.metrics import exposition
from sagaplan.temporal.connection import connect
from tests.support.fixtures import step
from tests.telemetry.records import DAY, record, store, total

__all__ = ["store"]


def prune(store, **options):
    return pruning.prune(store, time.time() - 30 * DAY, **options)


def left(store, table=tables.runs):
    with transaction(store.engine, write=False) as connection:
        return set(connection.scalars(select(table.c[0])))


def test_only_old_finished_runs_go_with_the_values_that_no_other_run_uses(store):
    with transaction(store.engine) as db:
        _, shared = record(db, "old", days_ago=40, values=["its own", "shared"])
        record(db, "old-failed", days_ago=40, status="failed", values=["its own"])
        record(db, "old-open", days_ago=40, status=None)
        record(db, "new", days_ago=20, values=["shared"])

    foretold = prune(store, dry_run=True)
    assert len(left(store)) == 4
    assert len(left(store, tables.blobs)) == 2

    assert prune(store) == foretold == pruning.Pruned(runs=2, values=1, bytes=len('"its own"'))
    assert left(store) == left(store, tables.events) == {"old-open", "new"}
    assert left(store, tables.blobs) == {shared.handle}
    assert prune(store) == pruning.Pruned()


def test_a_run_goes_only_with_its_retries_and_after_the_open_runs_that_follow_it(store):
    with transaction(store.engine) as db:
        for name, days_ago in (("kept", 1), ("gone", 40)):
            record(db, f"{name}-1", days_ago=50, status="failed", retried_as=f"{name}-2")
            record(db, f"{name}-2", days_ago=days_ago, lineage=[f"{name}-1"])
        record(db, "followed", days_ago=40)
        record(db, "follower", status=None, follows="followed")

    assert prune(store).runs == 2
    assert left(store) == {"kept-1", "kept-2", "followed", "follower"}


def old_file(db):
    """A file that only an old run has, as a result describes it."""
    (value,) = record(db, "maker", days_ago=40, values=["a,b"])
    return {"file": value.handle, "name": "a.csv", "media_type": "text/csv", "size": 5}


def add_event(db, run, event):
    event_log.append(db, run, [(1, PendingEvent.of(event, time.time()))])


def name_in_a_large_value(db, file):
    record(db, "live", status=None, values=[[file]])


def name_in_a_result(db, file):
    record(db, "live", status=None)
    add_event(db, "live", events.StepDone(step="a", result=Value(data=file)))


def name_in_the_ledger(db, file):
    record(db, "live", status=None)
    write = ledger.Entry(key="k", phase="write", run="live", call="a", args=Value(data={"report": file}))
    db.execute(tables.ledger.insert(), write.model_dump(mode="json"))


def name_in_an_earlier_try(db, file):
    record(db, "first", days_ago=40, status="failed", retried_as="live", inputs=file)
    record(db, "live", status=None, lineage=["first"])


def name_in_a_run_followed_indirectly(db, file):
    record(db, "first", days_ago=40, inputs=file)
    record(db, "second", days_ago=40, follows="first")
    record(db, "live", status=None, follows="second")


NAMINGS = [
    lambda db, file: record(db, "live", status=None, inputs={"reports": [file]}),
    lambda db, file: record(db, "live", status=None, plan={"plan": {"result": file["file"]}}),
    lambda db, file: record(db, "live", status="failed", inputs=file),
    name_in_a_large_value,
    name_in_a_result,
    name_in_the_ledger,
    name_in_an_earlier_try,
    name_in_a_run_followed_indirectly,
]


def test_a_file_stays_while_a_run_that_can_go_on_names_it(store, monkeypatch):
    monkeypatch.setattr(pruning, "_SQLITE_POLL_SECONDS", 0)
    for name in NAMINGS:
        with transaction(store.engine) as db:
            db.execute(tables.pruned.delete())
            name(db, file := old_file(db))

        assert prune(store, dry_run=True) == prune(store) == pruning.Pruned(runs=1), name
        assert prune(store) == pruning.Pruned()
        assert file["file"] in left(store, tables.blobs)
        with pytest.raises(NotFound):
            store.now(partial(blobs.fetch, digest=file["file"], run="live"), write=False)

        with transaction(store.engine) as db:
            db.execute(tables.runs.update().values(status="failed", ended_at=0))
        assert prune(store, dry_run=True) == prune(store)
        assert left(store) == left(store, tables.blobs) == set()


@pytest.mark.parametrize("starts", [True, False], ids=["by a new run", "by an open run"])
def test_a_file_that_is_named_while_a_prune_is_under_way_stays(store, monkeypatch, starts):
    with transaction(store.engine) as db:
        file = old_file(db)
        record(db, "live", status=None)
    now = store.now

    def name_it(db):
        if starts:
            record(db, "new", status=None, inputs=file)
        else:
            add_event(db, "live", events.StepDone(step="a", result=Value(data=file)))

    def interrupted(work, *, write):
        answer = now(work, write=write)
        if not write:
            now(name_it, write=True)
        return answer

    monkeypatch.setattr(store, "now", interrupted)

    assert prune(store) == pruning.Pruned(runs=1)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_files_from_an_answer_an_edit_and_a_resolution_outlive_their_run(store, tools, start):
    published = []

    @tools.read
    def export() -> list[File]:
        return [File("a.txt", text) for text in ("answer", "edit", "resolution", "unused")]

    @tools.read(approval=True)
    def choose(file: File | None = None) -> File:
        return file

    @tools.read
    def find() -> File:
        raise ToolError("Not found.", code="MISSING")

    @tools.write(approval=True)
    def publish(files: list[File]) -> None:
        published.extend(file.read() for file in files)

    files = (await (await start([step("e", "export")], plan={"result": "${e}"})).result()).result
    steps = [
        {"id": "a", "ask": "Which?", "returns": {"type": "object"}},
        step("b", "choose", after="a"),
        step("c", "find", after="b"),
        step("p", "publish", {"files": ["${a}", "${b}", "${c}"]}),
    ]
    run = await start(steps, on_failure="pause")
    await run.wait()
    await run.answer("a", files[0], by="ana")
    await run.wait()
    await run.approve("b", args={"file": files[1]}, by="ana")
    await run.wait()
    await run.resolve("c", "done", result=files[2], by="ana")
    await run.wait()

    assert pruning.prune(store, time.time()).runs == 1
    assert files[3]["file"] not in left(store, tables.blobs)
    await run.approve("p", by="ana")
    await run.result()
    assert published == [b"answer", b"edit", b"resolution"]


def test_a_run_with_a_write_in_doubt_stays_until_a_person_settles_it(store):
    write = ledger.Entry(key="k", phase="write", run="unsure", call="charge", doubt=True)
    with transaction(store.engine) as db:
        record(db, "unsure", days_ago=40, status="failed")
        db.execute(tables.ledger.insert(), write.model_dump(mode="json"))

    assert prune(store) == pruning.Pruned(in_doubt=["unsure"])

    store.now(lambda db: ledger.resolve(db, write, happened=True), write=True)
    assert prune(store) == pruning.Pruned(runs=1)


async def test_many_runs_go_in_short_transactions_and_stay_in_the_metrics(store, monkeypatch):
    monkeypatch.setattr(counters, "RUNS_AT_ONCE", 4)
    monkeypatch.setattr(pruning, "_VALUES_AT_ONCE", 4)
    with transaction(store.engine) as db:
        for number in range(10):
            record(db, f"r{number}", days_ago=40, values=[number])
    sizes, now = [10], store.now

    def watched(work, *, write):
        answer = now(work, write=write)
        sizes.append(now(lambda db: db.scalar(select(func.count()).select_from(tables.runs)), write=False))
        return answer

    monkeypatch.setattr(store, "now", watched)

    assert prune(store) == pruning.Pruned(runs=10, values=10, bytes=10)
    assert sizes[:4] == [10, 6, 2, 0]
    assert total(await exposition(store), "runs_ended_total") == 10


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_what_a_worker_has_in_hand_is_neither_taken_nor_waited_for(store):
    with transaction(store.engine) as db:
        record(db, "old", days_ago=40, values=["shared"])
        record(db, "being-reset", days_ago=40)
        record(db, "live", status=None)

    with transaction(store.engine) as worker, ThreadPoolExecutor(1) as thread:
        value = blobs.keep(worker, "live", "shared", inline=0)
        ledger.withdraw(worker, ledger.Entry(key="k", phase="write", run="being-reset", call="a"), "")
        assert thread.submit(prune, store).result(60) == pruning.Pruned(runs=1)

    assert store.now(lambda db: blobs.opened(db, value), write=False) == "shared"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_pruned_runs_write_does_not_run_again_by_a_reset_or_by_its_id(store, settings, tools, start):
    charged = []

    @tools.write(approval=False)
    def charge() -> None:
        charged.append(1)

    plan = Plan.model_validate({"steps": [{"id": "charge", "tool": "charge"}]})
    run = await start(plan)
    await run.result()
    temporal = (await connect(settings)).client
    handle = temporal.get_workflow_handle(run.id)
    await handle.result()
    history = (await handle.fetch_history()).events
    write = next(
        e for e in history if e.activity_task_scheduled_event_attributes.activity_type.name == "charge"
    )
    assert pruning.prune(store, time.time() + 1).runs == 1

    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=write.activity_task_scheduled_event_attributes.workflow_task_completed_event_id,
            request_id=run.id,
        )
    )
    with pytest.raises(BadInput, match="pruned"):
        await start(plan, id=run.id)
    async with asyncio.timeout(90):
        async for _ in handle.fetch_history_events(wait_new_event=True):
            pass

    assert charged == [1]
    with pytest.raises(NotFound, match="pruned"):
        await store.read(runs.get, run.id)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("options", "status", "kept"),
    [
        (["--older-than", "30d"], 0, 0),
        (["--older-than", "30d", "--dry-run"], 0, 1),
        (["--older-than", "50d"], 0, 1),
        (["--older-than", "30"], 2, 1),
        (["--older-than", "-1d"], 2, 1),
        (["--older-than", "a month"], 2, 1),
    ],
)
def test_the_command_removes_nothing_unless_it_is_clearly_told_to(store, capsys, options, status, kept):
    store.now(lambda db: record(db, "old", days_ago=40), write=True)

    with pytest.raises(SystemExit) as ended:
        main(["prune", *options, "--json"])

    assert (ended.value.code, len(left(store))) == (status, kept)
    assert ("error" in json.loads(capsys.readouterr().out)) == bool(status)
