"""Real plans pass the check, and wrong ones made from them do not."""

import random

from tests.support import nestools
from tests.support.mutations import mutants


def test_no_gold_plan_is_refused_and_no_mutant_passes() -> None:
    rng, tasks, wrong = random.Random(0), nestools.tasks(), 0
    for task in tasks:
        tools = nestools.toolbox(task)
        assert tools.check(nestools.plan(task)).problems == [], task["test_id"]
        for mutant in mutants(task, rng):
            assert mutant.code in {one.code for one in tools.check(mutant.plan).problems}, mutant
            wrong += 1
    assert len(tasks) == 500
    assert wrong >= 2000
