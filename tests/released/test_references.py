"""Every reference and condition that release 0.1.0 accepts reads the same steps and has the same value."""

import json
import os
import random
import subprocess
import sys

from sagaplan.errors import SagaplanError
from sagaplan.plan.expr.conditions import first_false, parse_condition
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import references_in, resolve
from sagaplan.plan.expr.work import Work
from tests.released.unpacking import unpack

RELEASED = """
import json, sys
from sagaplan.errors import SagaplanError
from sagaplan.plan.conditions import first_false, parse_condition
from sagaplan.plan.references import Unparsable, references_in, resolve

def outcome(is_condition, text):
    try:
        references = parse_condition(text).references if is_condition else list(references_in(text))
    except Unparsable:
        return None
    names = [[path.root for path in one.paths] for one in references]
    try:
        return [names, first_false([text], results) if is_condition else resolve(text, results)]
    except SagaplanError as error:
        return [names, error.code, error.message]

results, cases = json.load(sys.stdin)
json.dump([outcome(*case) for case in cases], sys.stdout)
"""
WORDS = "a sum list not true null None False in if for lambda is 1 007 1e5 1e-5 1-2 a-b a- 5x 订单 _ items f"
NAMES = WORDS.split()
INDEXES = '[0] [-1] [007] [-0] [9] [*] [*] ["a"] ["}"] ["\\u0031"]'
SEGMENTS = [*(f".{name}" for name in NAMES), *INDEXES.split()]
OPERATORS = ["==", "!=", "<", "<=", ">", ">=", "in"]
SCALARS = "null true false 0 -0 -0.0 1 1.50 1e5 1E+2 1e-999 0.1000000000000000055 9 10"
CONSTANTS = [
    *SCALARS.split(),
    *['"9"', '"10"', '"a}"', '"\\/\\ud83d\\ude00"', '"${a}"', "9" * 400],
    *["[]", "{}", '[1, true, "a"]', '{"a": 1, "a": [2]}'],
    json.dumps(["long"] * 1500),
    json.dumps("x" * 12_000),
]


def value(rng, depth):
    if depth and rng.random() < 0.6:
        return {name: value(rng, depth - 1) for name in [*NAMES, "}"]}
    return [value(rng, depth - 1) for _ in range(8)] if depth else json.loads(rng.choice(CONSTANTS[:-2]))


def reference(rng):
    parts = [
        rng.choice(NAMES) + "".join(rng.choices(SEGMENTS, k=rng.choice([0, 0, 1, 2, 2, 3])))
        for _ in range(rng.choice([1, 1, 2, 3]))
    ]
    parts += [rng.choice(CONSTANTS)] * (rng.random() < 0.3)
    space = rng.choice(["", " ", "\n", "\u3000"])
    return f"${{{space}{f'{space}??{space}'.join(parts)}{space}}}"


def case(rng):
    if is_condition := rng.random() < 0.4:
        left, right = (reference(rng) if rng.random() < 0.6 else rng.choice(CONSTANTS) for _ in range(2))
        text = rng.choice([left, *(f"{left} {op} {right}" for op in OPERATORS)])
    else:
        text = "".join(
            rng.choice([reference(rng)] * 4 + ["$${", "$", "} "]) for _ in range(rng.randint(1, 2))
        )
    if rng.random() < 0.2:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *'.-?[]"{} 0e']) + text[at + rng.randrange(2) :]
    return is_condition, text


def today(is_condition, text, results):
    references = parse_condition(text).references if is_condition else list(references_in(text))
    names = [one.names for one in references]
    # With no allowance at all, since charging for one of these would move it to an activity on replay.
    environment = Environment(results=results, work=Work(0))
    try:
        return [names, first_false([text], environment) if is_condition else resolve(text, environment)]
    except SagaplanError as error:
        return [names, error.code, error.message]


def test_generated_references_and_conditions_mean_what_they_did(tmp_path):
    unpack(tmp_path)
    rng = random.Random(0)
    results = {name: value(rng, 2) for name in NAMES if rng.random() < 0.6}
    cases = [case(rng) for _ in range(6_000)]
    done = subprocess.run(
        [sys.executable, "-c", RELEASED],
        input=json.dumps([results, cases]),
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]

    accepted = [pair for pair in zip(cases, json.loads(done.stdout), strict=True) if pair[1]]
    assert len(accepted) > 4_500
    assert [one for one, then in accepted if json.dumps(today(*one, results)) != json.dumps(then)] == []
