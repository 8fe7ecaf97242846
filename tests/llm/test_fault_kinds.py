"""Which answers of a model server are waited out."""

import pytest

from sagaplan.llm.faults import error_from_status


@pytest.mark.parametrize(
    ("status", "headers", "passes"),
    [
        (498, {}, True),
        (403, {"retry-after": "5"}, True),
        (403, {}, False),
        (400, {"retry-after": "5"}, False),
    ],
)
def test_a_server_at_capacity_is_told_from_one_that_refuses(status, headers, passes):
    assert error_from_status(status, "No.", headers, "").retryable is passes
