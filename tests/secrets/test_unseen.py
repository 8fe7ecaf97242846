"""Secrets in playbook steps, and those that the check cannot see."""

import pytest

from sagaplan import Client, Plan, SagaplanError, Worker
from sagaplan.engine.evaluation import lock_names
from sagaplan.plan.expr.conditions import first_false
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import fill
from tests.support.fixtures import step

SEALED = f"[sealed:{'a' * 64}]"
MADE = {"user": "ada", "key": SEALED, "all": [SEALED]}
KNOWN = Environment(results={"made": MADE, "e": []}, failures={"e": [{"item": SEALED}]}, hints={})


@pytest.mark.parametrize(
    ("use", "text"),
    [
        (fill, "Bearer ${made.key}"),
        (fill, "${len(made.key)}"),
        (fill, "${made.key[:3]}"),
        (fill, "${made.key[0] + 'a'}"),
        (fill, "${made.key + 'a'}"),
        (fill, "${failures(e)[0].item.upper()}"),
        (fill, "${[len(one) for one in made.all]}"),
        (fill, "${','.join(made.all)}"),
        (fill, "${str(made)}"),
        (fill, "${'a' in made.all}"),
        (first_false, ["${made.key}"]),
        (first_false, ['${made.key} == "a"']),
        (first_false, ['"a" in ${made.all}']),
        (first_false, ['${failures(e)[0].item} != "a"']),
        (lambda text, known: lock_names(fill(text, known)), "${made.key}"),
    ],
)
def test_nothing_computes_with_the_sealed_text(use, text):
    with pytest.raises(SagaplanError, match="Pass it whole") as refused:
        use(text, KNOWN)
    assert refused.value.code == "SECRET_MISUSED"


def test_what_only_passes_a_secret_or_reads_beside_it_works():
    texts = ["${failures(e)[0].item}", "${[one.user for one in [made]]}", "${len(failures(e))}"]
    assert fill(texts, KNOWN) == [SEALED, ["ada"], 1]
    conditions = ["${made}", "${made} != null", '"key" in ${made}', "${failures(e) != []}"]
    assert first_false(conditions, KNOWN) is None


async def test_a_condition_on_an_untyped_secret_fails_its_step(world, start):
    run = await start([step("made", "untyped"), step("a", "echo", when='${made.key} != "unty9ed-key"')])
    assert ((await run.result()).error.code, world.seen) == ("SECRET_MISUSED", [])


def signing_in(folder, **schema):
    (folder / "login.yaml").write_text(
        "inputs: {key: {type: string, secret: true, pattern: '^h', maxLength: 9}}\n"
        "steps: [{id: u, tool: use, args: {key: '${inputs.key}'}}]"
    )
    steps = [{"id": "p", "playbook": "login", "inputs": {"key": "${inputs.key}"}}]
    return Plan(inputs={"key": {"type": "string", **schema}}, steps=steps)


def test_an_ordinary_input_for_a_playbooks_secret_gets_a_warning(tools, world, tmp_path):
    (warning,) = tools.check(signing_in(tmp_path), playbooks=tmp_path).warnings
    assert (warning.code, warning.path) == ("SECRET_UNDECLARED", "steps[0].inputs.key")


async def test_a_secret_passes_through_a_playbooks_inputs_intact(settings, tools, world, tmp_path):
    plan = signing_in(tmp_path, secret=True)
    async with (
        await Client.connect(tools, settings=settings, playbooks=tmp_path) as client,
        Worker(tools, grace=0, settings=settings, playbooks=tmp_path),
    ):
        await (await client.start(plan, inputs={"key": "hunter-22"})).result()
    assert world.seen == [("use", "hunter-22")]
