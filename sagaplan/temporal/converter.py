"""How messages and failures are written into histories."""

from dataclasses import replace

from temporalio.api.failure.v1 import Failure
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DefaultFailureConverter, PayloadConverter
from temporalio.exceptions import ApplicationError


class _Plain(DefaultFailureConverter):
    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        super().to_failure(exception, payload_converter, failure)
        if isinstance(exception, ApplicationError):
            # We raise these on purpose. Their stack is the SDK's, and would bury the message in the UI.
            failure.stack_trace = ""


CONVERTER = replace(pydantic_data_converter, failure_converter_class=_Plain)
