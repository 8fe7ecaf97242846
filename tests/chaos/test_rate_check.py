"""Proof that the chaos run's check of rates can fail."""

from tests.chaos.rates import CALLS, TOOL, exceeded
from tests.support.world import Act


def test_a_compensation_counts_and_a_window_may_start_anywhere():
    writes = [Act("begin", 1, key=str(n), data={"tool": TOOL}, at=0.9) for n in range(CALLS)]
    assert exceeded([*writes, Act("begin_undo", 1, key="0", at=2)], []) == []
    assert exceeded([*writes, Act("begin_undo", 1, key="0", at=1.1)], [])
