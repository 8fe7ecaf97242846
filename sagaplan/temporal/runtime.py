"""The one Temporal runtime of a process. Left alone, the SDK's core would log to standard output."""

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
    logger.addFilter(_is_news)
    forwarding = LogForwardingConfig(
        logger, append_target_to_name=False, prepend_target_on_message=False, overwrite_log_record_time=False
    )
    levels = TelemetryFilter(core_level="WARN", other_level="ERROR")
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter=levels, forwarding=forwarding)))


def _is_news(record: logging.LogRecord) -> bool:
    """Each poller reports each retry while a server is away. Show those only to whoever debugs."""
    message = record.getMessage()
    is_retry = message.startswith("gRPC call") and " retried " in message
    return not is_retry or logger.isEnabledFor(logging.DEBUG)
