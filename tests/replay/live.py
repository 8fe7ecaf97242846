"""Replaying the history of a run that a test has just made."""

from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

from sagaplan.temporal.runtime import shared_runtime
from sagaplan.workflows.run import RunWorkflow


async def replay(run, events):
    replayer = Replayer(
        workflows=[RunWorkflow], data_converter=pydantic_data_converter, runtime=shared_runtime()
    )
    await replayer.replay_workflow(WorkflowHistory(run.id, events))
