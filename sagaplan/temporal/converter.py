"""The data converter, which writes messages and failures into workflow histories."""

from dataclasses import replace

from temporalio.api.failure.v1 import Failure
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DefaultFailureConverter, PayloadConverter
from temporalio.exceptions import ApplicationError


class _FailureConverter(DefaultFailureConverter):
    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        super().to_failure(exception, payload_converter, failure)
        if isinstance(exception, ApplicationError):
            # sagaplan raises these on purpose. Their stack trace shows only the SDK, and would make the
            # message hard to find in the UI.
            failure.stack_trace = ""


CONVERTER = replace(pydantic_data_converter, failure_converter_class=_FailureConverter)
