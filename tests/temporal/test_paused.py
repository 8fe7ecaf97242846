"""Only a status that is known to be an end closes a run's record."""

import pytest
from temporalio.api.workflowservice.v1 import PauseWorkflowExecutionRequest, UnpauseWorkflowExecutionRequest

from sagaplan import Client, Plan, Worker
from sagaplan.settings import Settings
from sagaplan.temporal import server
from tests.support.servers import TemporalServer

QUESTION = [{"id": "sure", "ask": "Sure?"}]


async def test_a_paused_run_is_open_and_goes_on_when_it_is_unpaused(tools, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_TUNING", (*server._TUNING, "frontend.WorkflowPauseEnabled=true"))
    with TemporalServer() as temporal:
        monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
        monkeypatch.setenv("SAGAPLAN_DATABASE_URL", f"sqlite:///{tmp_path}/store.db")
        async with await Client.connect(tools, settings=Settings.load()) as client, Worker(tools, grace=0):
            run = await client.start(Plan(steps=QUESTION))
            await run.wait()
            service = (await client._session.temporal()).client.workflow_service
            which = {"namespace": "default", "workflow_id": run.id, "identity": "ana", "reason": "A test."}
            await service.pause_workflow_execution(PauseWorkflowExecutionRequest(**which, request_id="1"))

            view = await run.status()
            assert (view.status, view.error) == ("waiting", None)
            assert "paused in Temporal" in view.notes[0]
            assert [request.run for request in await client.approvals()] == [run.id]

            await service.unpause_workflow_execution(UnpauseWorkflowExecutionRequest(**which, request_id="2"))
            await run.answer("sure", "yes", by="ana")
            assert (await run.result()).status == "completed"


@pytest.mark.parametrize(("status", "note"), [(8, "is paused"), (0, "does not know"), (99, "does not know")])
async def test_a_status_that_is_no_known_end_leaves_the_run_open(client, start, monkeypatch, status, note):
    run = await start(QUESTION)
    await run.wait()
    service = (await client._session.temporal()).client.workflow_service
    describe = service.describe_workflow_execution

    async def from_a_newer_server(*args, **kwargs):
        described = await describe(*args, **kwargs)
        described.workflow_execution_info.status = status
        return described

    monkeypatch.setattr(service, "describe_workflow_execution", from_a_newer_server)

    view = await run.wait()
    assert view.status == "waiting"
    assert note in view.notes[0]
    assert [one.status for one in await client.runs()] == ["waiting"]
