"""The workflow that a Temporal Schedule starts. A run needs a row in the store, so it cannot be that one."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from sagaplan.messages import FIRE, FIRING_WORKFLOW, Firing


@workflow.defn(name=FIRING_WORKFLOW, sandboxed=False)
class FiringWorkflow:
    @workflow.run
    async def run(self, firing: Firing) -> str:
        """Start the run, and say what became of the firing."""
        outcome: str = await workflow.execute_local_activity(
            FIRE,
            firing,
            result_type=str,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
        )
        return outcome
