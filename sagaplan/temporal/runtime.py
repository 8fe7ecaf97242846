"""The Temporal runtime that a process shares.

It forwards the logs of the SDK's core to Python logging. By default they would go to standard output.
"""

import logging
import os
from functools import cache

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

logger = logging.getLogger("sagaplan.temporal")


def shared_runtime() -> Runtime:
    # A runtime's threads do not survive a fork.
    return _runtime(os.getpid())


@cache
def _runtime(pid: int) -> Runtime:
    logger.addFilter(_should_log)
    forwarding = LogForwardingConfig(
        logger, append_target_to_name=False, prepend_target_on_message=False, overwrite_log_record_time=False
    )
    levels = TelemetryFilter(core_level="WARN", other_level="ERROR")
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter=levels, forwarding=forwarding)))


def _should_log(record: logging.LogRecord) -> bool:
    """Drop gRPC retry messages except at DEBUG. Every poller logs every retry while a server is down."""
    message = record.getMessage()
    is_retry = message.startswith("gRPC call") and " retried " in message
    return not is_retry or logger.isEnabledFor(logging.DEBUG)
