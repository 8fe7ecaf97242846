"""Starting the workflow of a run whose row is in the store. It is safe to repeat."""

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from sagaplan.client.session import RPC_TIMEOUT, Session, temporal_errors
from sagaplan.errors import BadInput
from sagaplan.messages import WORKFLOW, RunRef, RunStart
from sagaplan.plan.jsondata import shorten
from sagaplan.store import retries, runs
from sagaplan.store.runs import RunRow
from sagaplan.workflows import ui_text

HISTORY_EVENTS = RunStart.model_fields["history_events"].default


async def launch(session: Session, row: RunRow) -> None:
    if row.launched:
        return
    earlier = await session.store.read(retries.planned_ancestor, row) if row.lineage else None
    goal = row.goal and shorten(row.goal, 1000)
    start = RunStart(
        goal=goal,
        run=RunRef(id=row.id, store=session.store.id, actor=row.options.actor),
        salt=row.salt,
        options=row.options,
        given=bool(row.plan or earlier),
        history_events=HISTORY_EVENTS,
    )
    client = (await session.temporal()).starter_for(row.queue)
    with temporal_errors():
        try:
            await client.start_workflow(
                WORKFLOW,
                start,
                id=row.id,
                task_queue=row.queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                memo={"salt": row.salt},
                static_summary=ui_text.summary(goal or "A plan with no goal"),
                static_details=ui_text.of_start(row.id, row.options.actor.name, goal),
                request_eager_start=True,
                rpc_timeout=RPC_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            described = await client.get_workflow_handle(row.id).describe(rpc_timeout=RPC_TIMEOUT)
            if await described.memo_value("salt", None) != row.salt:
                await session.store.write(runs.forget, row.id)
                raise BadInput(
                    f"Temporal already has a workflow with the id {row.id!r} that this store does not know. "
                    "Choose another id.",
                    code="RUN_ID_TAKEN",
                ) from None
    await session.store.write(runs.amend, row.id, launched=True)
