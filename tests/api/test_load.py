"""The load benchmark, small: real processes of `serve` and `worker`."""

import pytest

from benchmarks.api_load import measure


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_two_servers_and_two_workers_lose_and_double_nothing(temporal_address, postgres, tmp_path):
    postgres.start()

    found = await measure(temporal_address, postgres.new_database(), tmp_path, runs=8, subscribers=4)

    assert found["completed"] == found["runs with exactly the approved call"] == 8
    assert found["subscribers with the exact log"] == 4
    assert found["subscribers that resumed"] == 2
