"""The check follows types through expressions, and refuses only what is sure to fail."""

import json
import random
import re

import pytest

from sagaplan.plan.check import check, check_parsed
from sagaplan.plan.check.function_types import SIGNATURES
from sagaplan.plan.dry_run import describe_plan
from sagaplan.plan.expr.functions import FUNCTIONS
from sagaplan.plan.loader import from_text
from sagaplan.plan.model import Plan
from tests.plan.shop import tools

SPECS = tools.specs()
ORDER = {"id": "o", "tool": "find", "args": {"id": "1"}}
EACH = ORDER | {"id": "each", "for_each": [1], "on_item_failure": "skip"}
SOUND = [
    "[l.sku for l in o.lines if l.count > 1]",
    "sum(l.count * o.cents for l in o.lines)",
    "sorted(o.lines, key=lambda l: (-l.count, l.sku))[0].sku",
    "max(o.lines, key=lambda l: l.count, default=None).sku",
    "[g.key + i.sku for g in group_by(o.lines, key=lambda l: l.sku) for i in g.items]",
    "{name: l.count for name, l in o.stock.items()}",
    "[l.sku.upper() for l in o.stock.values()]",
    "[n + l.count for n, l in enumerate(o.lines)]",
    "[a.sku == b.lines[0].sku for a, b in zip(o.lines, [o, o.parent])]",
    "[l.count for batch in chunks(o.lines, 2) for l in batch]",
    "[l.sku for l in flatten([o.lines, o.parent.lines])]",
    "[l.sku for l in unique(list(reversed(o.lines + o.lines))[1:])]",
    "[l.sku for l in o.lines ?? []]",
    "[r.line.sku for r in [{'line': l} for l in o.lines]]",
    "[{l.sku: l for l in o.lines}[k].count for k in o.stock]",
    "any(p.kind == 'card' and p.last4 in ['1234'] for p in [o.payment])",
    "[(l if l.count else o.lines[0]).sku for l in o.lines]",
    "[o.stock.get(l.sku, l).count for l in o.lines]",
    "[f.error.code for f in failures(each) if f.index > 0]",
]


def report(value, argument="free", **keys):
    steps = [ORDER, {"id": "t", "tool": "take", "args": {argument: value}, **keys}, EACH]
    return check({"steps": steps}, SPECS)


def test_every_function_has_a_type():
    assert SIGNATURES.keys() == FUNCTIONS.keys()


@pytest.mark.parametrize("expression", SOUND)
def test_a_sound_expression_passes_and_each_misspelt_field_in_it_is_found(expression):
    found = report(f"${{{expression}}}")
    assert (found.problems, found.warnings) == ([], [])

    rng, fields = random.Random(expression), list(re.finditer(r"(?<=\.)\w+\b(?!\()", expression))
    assert fields
    for field in fields:
        at = rng.randrange(field.start(), field.end())
        (problem,) = report(f"${{{expression[:at]}z{expression[at:]}}}").problems
        assert problem.code == "UNKNOWN_FIELD"
        assert f"Did you mean {field.group()!r}?" in problem.message


@pytest.mark.parametrize(
    ("expression", "code", "hint"),
    [
        ("[lne.sku for line in o.lines]", "UNKNOWN_STEP", "Did you mean 'line'?"),
        ("[l for l in o.lines] + [l]", "UNKNOWN_STEP", "No step has the id 'l'"),
        ("o.cents-1", "UNKNOWN_FIELD", "subtraction with spaces"),
        ("[n-1 for n in range(3)]", "UNKNOWN_STEP", "subtraction with spaces"),
        ("o.cents- 1", "BAD_SYNTAX", "subtraction with spaces"),
        ("5", "UNKNOWN_STEP", "For a number"),
        ("o.lines.length", "UNKNOWN_FIELD", "len(o.lines)"),
        ("o.id.lower", "UNKNOWN_FIELD", "o.id.lower(...)"),
        ("o.id[0]", "UNKNOWN_FIELD", "o.id[:1]"),
        ("o.get('nte')", "UNKNOWN_FIELD", "Did you mean 'note'?"),
        ("inputs.limit + 1", "UNKNOWN_INPUT", "no input 'limit'"),
        ("o.id + 1", "WRONG_TYPE", "str(...)"),
        ("o.id * 2", "WRONG_TYPE", "number(...)"),
        ("today() - 1", "WRONG_TYPE", "days_between"),
        ("sum(l.sku for l in o.lines)", "WRONG_TYPE", "each element is text"),
        ("sum(l.count > 1 for l in o.lines)", "WRONG_TYPE", "1 if condition else 0"),
        ("', '.join(o.lines[*].count)", "WRONG_TYPE", "str(...)"),
        ("sorted(o.lines)", "WRONG_TYPE", "key=lambda"),
        ("len(o.cents)", "WRONG_TYPE", "o.cents is a whole number"),
        ("[l for l in o.lines if l.sku > 3]", "WRONG_TYPE", "l.sku > 3"),
        ("[a for a, b in o.stock]", "WRONG_TYPE", ".items()"),
        ("add_time(now(), '1 month')", "BAD_VALUE", "-30d"),
        ("callback_url('nowhere')", "UNKNOWN_STEP", "nowhere"),
        ("len(t)", "CYCLE", "refers to itself"),
        ("lenn(o.lines)", "BAD_SYNTAX", "Did you mean 'len'?"),
        ("o.lines.len()", "BAD_SYNTAX", "Write len(list)"),
        ("round()", "BAD_SYNTAX", "round(number)"),
        ("o.paid && true", "BAD_SYNTAX", "Write and"),
        ("len(${o.lines})", "BAD_SYNTAX", "without ${"),
        ("f'{o.id}'", "BAD_SYNTAX", "f-strings"),
        ("o.cents ?? 0 + 1", "BAD_SYNTAX", "parentheses"),
        ("1 + o.cents ?? 0", "BAD_SYNTAX", "parentheses"),
        ("o.lines[*].sku[:2]", "BAD_SYNTAX", "(a[*].b)[:3]"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_a_hint(expression, code, hint):
    text = f"steps:\n- {json.dumps(ORDER)}\n- id: t\n  tool: take\n  args:\n    free: ${{{expression}}}\n"
    (problem,) = check_parsed(from_text(Plan, text), SPECS).problems
    assert (problem.code, problem.line) == (code, 6)
    assert hint in problem.message


@pytest.mark.parametrize(
    ("expression", "fits", "does_not_fit"),
    [
        ("len(o.lines)", "count", "flag"),
        ("o.cents > 1", "flag", "count"),
        ("[l.sku for l in o.lines]", "texts", "counts"),
        ("{l.sku: l.count for l in o.lines}", "totals", "lines"),
        ("{'sku': o.id, 'count': 1}", "line", "payment"),
        ("'slow' if o.paid else 'fast'", "speed", "count"),
        ("o.lines[:1]", "lines", "line"),
    ],
)
def test_the_value_of_an_expression_must_fit_its_argument(expression, fits, does_not_fit):
    assert report(f"${{{expression}}}", fits).ok
    assert [one.code for one in report(f"${{{expression}}}", does_not_fit).problems] == ["WRONG_TYPE"]


def test_an_item_has_the_type_that_the_expression_gives_it():
    (problem,) = report("${item[0].sk}", for_each="${chunks(o.lines, 2)}").problems
    assert "Did you mean 'sku'?" in problem.message
    (problem,) = report("${item}", for_each="${o or o.parent}").problems
    assert "Did you mean ${(o or o.parent).lines}?" in problem.message


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("[l.count ?? 0 for l in o.lines]", "IGNORED"),
        ("o.id + '${o.id}'", "IGNORED"),
        ("o.paid and o.status == 'opne'", "CONSTANT_CONDITION"),
    ],
)
def test_what_would_have_no_effect_is_a_warning(expression, code):
    found = report(f"${{{expression}}}")
    assert (found.problems, [one.code for one in found.warnings]) == ([], [code])


def test_a_word_for_a_value_is_a_steps_id_only_if_a_step_has_it():
    written = "${o.id ?? None} $${True} ${ True }"
    assert report(written).accepted().steps[1].args == {"free": "${o.id ?? null} $${True} ${ (True)}"}

    steps = [ORDER, ORDER | {"id": "None"}, ORDER | {"id": "True"}]
    assert check({"steps": steps, "result": written}, SPECS).accepted().result == written


@pytest.mark.parametrize(("items", "count"), [("${range(7)}", 7), ("${range(o.cents)}", None)])
def test_the_dry_run_counts_the_items_that_it_can_compute(items, count):
    assert describe_plan(report("${item}", for_each=items).accepted(), SPECS).steps[1].items == count


def test_the_expressions_of_a_plan_are_limited_in_all_and_plain_references_are_not():
    assert report("${o.lines[0].count} " * 4000).ok
    assert [one.code for one in report("${o.lines[0].count + 1} " * 4000).problems] == ["LIMIT"]
