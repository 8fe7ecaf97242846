"""What the check lets a plan do with a secret."""

import pytest
import yaml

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
        "tool: echo, fallback: {value: '${inputs.key}'}",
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
