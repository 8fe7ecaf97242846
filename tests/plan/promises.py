"""What must hold for any input at all. The property tests and the fuzzer share these."""

import json
from collections.abc import Mapping

from sagaplan.plan.check import Report, check, check_parsed
from sagaplan.plan.dry_run import describe_plan
from sagaplan.plan.expr.conditions import parse_condition
from sagaplan.plan.expr.references import NAME, ExpressionSyntaxError, parse_text
from sagaplan.plan.loader import from_text
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.transport import pack, unpack


def hold_parsers(text: str) -> None:
    for parse in (parse_text, parse_condition):
        try:
            parse(text)
        except ExpressionSyntaxError as error:
            assert 0 <= error.position <= len(text)


def hold_plan_text(text: str, tools: Mapping[str, ToolSpec]) -> None:
    report = check_parsed(from_text(Plan, text), tools)
    hold_report(report, tools)
    if report.ok:
        travelled = unpack(json.loads(json.dumps(pack(from_text(Plan, text).plan_or_raise()))))
        assert check(travelled, tools).plan == report.plan


def hold_report(report: Report, tools: Mapping[str, ToolSpec]) -> None:
    """A refusal can be printed, and what is accepted is what the engine counts on."""
    for problem in (*report.problems, *report.warnings):
        problem.model_dump_json()
    if not report.ok:
        return
    plan = report.accepted()
    json.dumps(plan.document(), allow_nan=False, ensure_ascii=False).encode()
    assert all(NAME.fullmatch(step.id) for step in plan.steps)
    stages = {step.id: step.stage for step in describe_plan(plan, tools).steps}
    assert len(stages) == len(plan.steps)
    assert all(stages[need] < stages[step.id] for step in plan.steps for need in step.needs())
    assert check(plan.document(), tools).plan == plan
