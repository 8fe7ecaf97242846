"""Fitting the heartbeat timeouts of a worker's runs to its rate of heartbeats."""

from typing import Any

from temporalio import worker, workflow

from sagaplan.messages import HEARTBEAT_SECONDS


class HeartbeatTimeouts(worker.Interceptor):
    """Workflow code cannot read settings, and a replay does not compare timeouts, so they are scaled here."""

    def __init__(self, heartbeat_seconds: float) -> None:
        self._scale = heartbeat_seconds / HEARTBEAT_SECONDS

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor] | None:
        scale = self._scale

        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
                if input.heartbeat_timeout:
                    input.heartbeat_timeout *= scale
                return super().start_activity(input)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        return None if scale == 1 else Inbound
