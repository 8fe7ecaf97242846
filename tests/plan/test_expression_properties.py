"""Expressions agree with Python, fail only with sagaplan's errors, and do a bounded amount of work."""

import random
import time
import tracemalloc
from collections import ChainMap
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal

import pytest

from sagaplan.errors import SagaplanError
from sagaplan.plan import limits
from sagaplan.plan.check import types
from sagaplan.plan.check.references import Meaning, TypeScope, sole_reference
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.comparison import equal
from sagaplan.plan.expr.conditions import first_false
from sagaplan.plan.expr.environment import INPUTS, Environment
from sagaplan.plan.expr.references import ExpressionSyntaxError, fill, parse_text
from sagaplan.plan.expr.work import Work
from sagaplan.plan.jsondata import OverLimit
from tests.plan.expressions import DATA, SCHEMAS, anything, garbled, like_python

ROOTS = ChainMap(
    {name: Meaning(types.of_schema(schema)) for name, schema in (SCHEMAS | {INPUTS: {}}).items()}
)
SIZES = [1_000, pytest.param(15_000, marks=pytest.mark.slow)]


@pytest.mark.parametrize("count", SIZES)
def test_an_expression_has_the_value_that_python_gives_it_and_the_type_that_the_check_infers(count):
    rng, values = random.Random(count), 0
    for _ in range(count):
        source = like_python(rng)
        text = f"${{({source})}}"
        try:
            expected = eval(source, dict(DATA))
        except (ArithmeticError, LookupError, ValueError):
            with pytest.raises(SagaplanError, match=r"cannot be computed|does not exist"):
                fill(text, Environment(results=DATA))
            continue
        assert equal(fill(text, Environment(results=DATA)), expected), source
        scope = TypeScope(Diagnostics(), ROOTS)
        inferred = scope.type_of(sole_reference(text), ())
        # A field that a literal object lacks is refused even where Python would never come to read it.
        if not (codes := {problem.code for problem in scope.diagnostics.problems()}):
            assert types.kind_of(expected) in inferred.kinds, source
        assert codes <= {"UNKNOWN_FIELD"}, source
        values += 1
    assert values > count / 2


@pytest.mark.parametrize("count", SIZES)
def test_any_expression_gives_json_or_one_of_sagaplans_errors(count):
    rng, values = random.Random(count), 0
    results = DATA | {"money": ["9.50", "NaN", "x", 2], "when": ["2026-03-01", "2026-03-01T09:00+09:00"]}
    hints = {name: {"items": {"reads": [read]}} for name, read in [("money", "decimal"), ("when", "time")]}
    hints |= {f"{name}[{index}]": shape["items"] for name, shape in hints.items() for index in range(3)}
    for _ in range(count):
        source = anything(rng, rng.randint(1, 3))
        text = f"${{{garbled(rng, source) if rng.random() < 0.3 else source}}}"
        environment = Environment(results=results, hints=hints, work=Work(100_000))
        try:
            TypeScope(Diagnostics(), ROOTS).visit(text, ())
            with suppress(SagaplanError):
                first_false([f"{text} <= 1"], environment)
            fill(text, environment)
            values += 1
        except SagaplanError as error:
            assert error.code in (
                "BAD_SYNTAX",
                "BAD_REFERENCE",
                "BAD_CONDITION",
                "BAD_EXPRESSION",
                "LIMIT",
            ), text
        except Exception as error:
            pytest.fail(f"{text!a} raised {error!r}")
    assert values > count / 10


@pytest.mark.parametrize(
    "source",
    [
        "s.__class__",
        "(s).__class__.__mro__",
        "(xs).append",
        "xs.append(1)",
        "s.format(n)",
        "__import__('os')",
        "eval('1')",
        "getattr(s, 'lower')",
        "(lambda x: x)(1)",
        "sorted(xs, key=open)",
        "[len][0](xs)",
        "'a' * 1000",
        "2 ** 10",
    ],
)
def test_nothing_of_python_can_be_reached(source):
    with pytest.raises(SagaplanError):
        fill(f"${{{source}}}", Environment(results=DATA))


def doubled(start, step, end="v"):
    """Apply a step 40 times, each time to the result of the time before."""
    return f"[{end} for v in [{start}] " + f"for v in [{step}] " * 40 + "]"


BOMBS = [
    "range(1000000000000000000000000)",
    "[0 for a in range(9999) for b in range(9999)]",
    "[[] for a in many for b in many]",
    "[{} for a in many for b in many]",
    "[a / 7 for a in many for b in many]",
    "any(False for a in many for b in many for c in many)",
    doubled("9", "v * v"),
    doubled("9.5", "v * v"),
    doubled("'ab'", "v + v"),
    doubled("'\\U0001F600'", "v + v"),
    doubled("[1]", "v + v"),
    doubled("'aa'", "v.replace('a', v)"),
    doubled("'abc'", "v.join(v)"),
    doubled("'\"'", "str([v])"),
    doubled("[1, 1]", "flatten([v, v])"),
    *(doubled("1", "[v, v]", end) for end in ["v", "v == v", "str(v)", "unique(v)", "sorted(v)", "v in v"]),
    doubled("1", "[v, v]", "v" + "[*]" * 40),
    doubled("1", "[[[[[v]]]]]"),
    "[long for a in many]",
    "[{long: 1} for a in many]",
    "[huge for a in many for b in many]",
    "[huge == 0.1 + a for a in many]",
    "[long.split('a') for a in many]",
    "[list(long) for a in many]",
    "[long.upper() for a in many]",
    "[long[1:] for a in many]",
    "[long.strip(long) for a in many]",
    "[long[:99] + 'b' + long[:99] in long for a in many]",
    "[zip(many, many) for a in many]",
    "[chunks(many, 1) for a in many]",
    "[a + 0.5 in many for a in many]",
    "[sorted(many, key=abs) for a in many]",
    "[group_by(many, key=lambda v: v * 2305843009213693951) for a in many]",
    "[add_time(now(), a) for a in many for b in many]",
    "sum([many for a in many], [])",
    "round(1.5, 999999999999)",
    "int('1e999999999')",
]
LARGE = {"many": list(range(3000)), "long": "a" * 100_000, "huge": 10**4000}


@pytest.mark.parametrize("source", BOMBS, ids=range(len(BOMBS)))
def test_a_bomb_ends_at_the_limit_having_used_little_memory(source):
    parse_text(text := f"${{{source}}}")
    units = 100_000
    tracemalloc.start()
    try:
        with pytest.raises(OverLimit):
            fill(text, Environment(results=LARGE, work=Work(units)))
        assert tracemalloc.get_traced_memory()[1] < 32 * units
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "source",
    [
        "(" * 5000 + "1" + ")" * 5000,
        "[" * 60 + "n" + "]" * 60,
        "-" * 5000 + "n",
        "not " * 2000 + "n",
        "1 if n else " * 800 + "1",
        "s" + ".lower()" * 1000,
        "[1 " + "for v in xs " * 800 + "]",
        "[1 for " + "(" * 4000 + "v" + ")" * 4000 + " in xs]",
        " ?? ".join(f"(a{n} + b{n})" for n in range(100)),
        "1 + " * 5000 + "1",
        "1 + " + "9" * 5000,
    ],
    ids=range(11),
)
def test_an_expression_that_is_too_deep_or_too_long_is_refused_when_it_is_read(source):
    with pytest.raises(ExpressionSyntaxError):
        parse_text(f"${{{source}}}")


RANKING = """${sorted([
    {"customer": g.key, "owed": sum(i.amount for i in g.items)}
    for g in group_by(
        [i for i in invoices if i.amount > 100 and days_between(i.due, today()) > 30],
        key=lambda i: i.customer
    )
], key=lambda row: row.owed, reverse=True)}"""


def rank(count):
    """Filter, group and rank some invoices. Return the units of work and the processor time."""
    rng, today = random.Random(0), date(1970, 1, 1)
    invoices = [
        {
            "id": n,
            "customer": f"c{rng.randrange(count // 20)}",
            "amount": f"{rng.randrange(100_000) / 100:.2f}",
            "due": (today - timedelta(rng.randrange(365))).isoformat(),
        }
        for n in range(count)
    ]
    owed = {}
    for one in invoices:
        if Decimal(one["amount"]) > 100 and (today - date.fromisoformat(one["due"])).days > 30:
            owed[one["customer"]] = owed.get(one["customer"], 0) + Decimal(one["amount"])
    hints = {
        "invoices": {"items": {"fields": {"amount": {"reads": ["decimal"]}, "due": {"reads": ["time"]}}}}
    }
    work, start = Work(), time.process_time()
    ranked = fill(RANKING, Environment(results={"invoices": invoices}, hints=hints, work=work))
    seconds = time.process_time() - start
    expected = sorted(owed.items(), key=lambda pair: pair[1], reverse=True)
    assert ranked == [{"customer": name, "owed": float(total)} for name, total in expected]
    return limits.WORK - work.left, seconds


@pytest.mark.parametrize("count", [2_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_ranking_records_takes_work_in_proportion_and_100_000_fit_the_allowance(count):
    (few, few_seconds), (many, seconds) = rank(count // 10), rank(count)
    print(f"{count // 10:,}: {few:,} units, {few_seconds:.2f} s. {count:,}: {many:,} units, {seconds:.2f} s.")
    assert many < 11 * few
    assert many * 100_000 / count < limits.WORK / 2
