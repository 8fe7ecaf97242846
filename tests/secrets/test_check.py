"""What the check lets a plan do with a secret."""

import pytest
import yaml

from sagaplan import Plan
from sagaplan.plan.check.secrets import check_secrets
from sagaplan.plan.diagnostics import Diagnostics

INPUTS = {"key": {"type": "string", "secret": True}, "user": {"type": "string"}}


@pytest.fixture
def check(tools, world):
    def codes(step, **more):
        steps = [{"id": "new", "tool": "issue"}, {"id": "a"} | yaml.safe_load(f"{{{step}}}")]
        report = tools.check({"inputs": INPUTS, "steps": steps} | more)
        return [one.code for one in report.problems], [
            one.code
            for one in report.warnings
            if "secret" in str(one).lower() or one.code.startswith("SECRET")
        ]

    return codes


@pytest.mark.parametrize(
    "step",
    [
        "tool: use, args: {key: '${inputs.key}'}",
        "tool: use, args: {key: '${new.logins[0].password ?? inputs.key}'}",
        "tool: sign_in, args: {login: '${new.logins[0]}', token: '${new.token}'}",
        "tool: sign_in, args: {login: {user: '${inputs.user}', password: '${inputs.key}'}}",
        "tool: use, for_each: '${new.logins[*].password}', args: {key: '${item}'}",
        "tool: use, for_each: [{a: '${inputs.key}', b: 1}], args: {key: '${item.a}'}, when: '${item.b} == 1'",
        "tool: echo, args: {value: 'Hello, ${new.logins[0].user} and ${inputs.user}'}",
        "tool: issue, fallback: {value: {logins: [], token: '${inputs.key}'}}",
        "tool: echo, args: {value: '${inputs.user.upper()}'}",
        "task: 'Who is in ${new}?'",
    ],
)
def test_passing_it_whole_is_allowed(check, step):
    assert check(step, result={"issued": "${new}"}) == ([], [])


@pytest.mark.parametrize(
    "step",
    [
        "tool: use, args: {key: 'Bearer ${inputs.key}'}",
        "tool: use, args: {key: '**********'}",
        "tool: echo, args: {value: '${inputs.key}'}",
        "tool: echo, args: {value: ['${new}']}",
        "tool: echo, args: {value: '${inputs}'}",
        "tool: echo, for_each: '${new.logins}', args: {value: '${item.password}'}",
        "tool: echo, for_each: [{a: '${inputs.key}'}], args: {value: '${item.a}'}",
        "tool: sign_in, args: {login: {user: '${inputs.key}', password: '${inputs.key}'}}",
        "tool: verify, when: '${inputs.key} == \"a\"'",
        "tool: issue, until: '${a.token} != \"\"'",
        "tool: use, args: {key: '${inputs.key.upper()}'}",
        "tool: verify, when: '${len(inputs.key) > 8}'",
        "tool: verify, fallback: {tool: echo, args: {value: '${new.token}'}}",
        "task: 'Is ${inputs.key} strong?'",
        "ask: 'Is ${new.token} yours?'",
        "ask: Which, returns: {enum: ['${inputs.key}']}",
    ],
)
def test_any_other_use_is_refused(check, step):
    assert check(step)[0] == ["SECRET_MISUSED"]


def test_a_secret_cannot_come_from_a_goal_or_be_put_in_a_results_text(check):
    assert check("tool: verify", matches=["use {key}"])[0] == ["SECRET_MISUSED"]
    assert check("tool: verify", result="It is ${inputs.key}.")[0] == ["SECRET_MISUSED"]


def test_a_secret_that_is_written_in_the_plan_gets_a_warning(check):
    assert check("tool: use, args: {key: hunter}") == ([], ["SECRET_IN_PLAN"])
    assert check("tool: verify", inputs={"key": {"secret": True, "default": "a"}})[1][0] == "SECRET_IN_PLAN"


@pytest.mark.parametrize(
    ("step", "path"),
    [
        ("value: {a: '${inputs.key}'}", "b.a"),
        ("tool: echo, fallback: {value: '${inputs.key}'}", "b"),
        ("steps: [{id: c, tool: issue}]", "b.c.token"),
        ("for_each: ['${inputs.key}'], as: one, steps: [{id: c, value: '${one}'}], result: '${c}'", "b[0]"),
        ("tool: issue, repeat_while: 'false'", "b[0].token"),
    ],
)
def test_a_secret_is_followed_through_values_blocks_and_loops(tools, world, step, path):
    readers = [
        {"id": tool, "tool": tool, "args": {name: f"${{{path}}}"}}
        for tool, name in (("use", "key"), ("echo", "value"))
    ]
    plan, found = (
        Plan(inputs=INPUTS, steps=[*readers, {"id": "b"} | yaml.safe_load(f"{{{step}}}")]),
        Diagnostics(),
    )
    check_secrets(plan, tools.specs(), found)
    assert [one.path for one in found.problems()] == ["steps[1].args.value"]


@pytest.mark.parametrize("value", ["${inputs.user}", "${new.logins[0].user}", "key-${inputs.user}"])
def test_a_plain_value_for_a_secret_parameter_gets_a_warning(check, value):
    assert check(f"tool: use, args: {{key: '{value}'}}") == ([], ["SECRET_UNDECLARED"])
