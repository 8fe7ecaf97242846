"""Who may decide: people named from data, and never the requester."""

import pytest

from sagaplan import Approval, Plan, ToolDefinitionError
from sagaplan.plan.check import check
from tests.support.fixtures import refused, step, until


@pytest.fixture
def granted(tools):
    effects = []

    def declare(name, **options):
        @tools.write(name=name, approval=Approval(**options))
        def grant(user: str, managers: list[str | None]) -> None:
            effects.append(user)

    declare("grant", by=lambda args: args["managers"], not_requester=True)
    declare("grant_by_two", by=lambda args: args["managers"], quorum=2, roles=["it"])
    declare("grant_by_other", not_requester=True)
    declare("grant_by_owner", by=["olga"])
    declare("grant_root", by=lambda args: args["nothing"], when=lambda args: args["user"] == "root")
    return effects


def grant(*managers, tool="grant", user="uma", **more):
    return [step("it", tool, {"user": user, "managers": list(managers)}, **more)]


async def test_only_a_named_person_who_did_not_ask_decides(start, granted):
    run = await start(grant("Mona", "Özlem"), actor="mona")
    (request,) = (await run.wait()).approvals
    assert (request.by, request.barred) == (["Mona", "Özlem"], ["mona"])
    for name in (" MONA", "eve"):
        assert await refused(run.approve("it", by=name, roles=["admin"])) == "FORBIDDEN"
        assert await refused(run.reject("it", by=name)) == "FORBIDDEN"
        assert await refused(run.approve("it", by=name, args={"managers": [name]})) == "FORBIDDEN"
    assert granted == []
    await run.approve("it", by="özlem")
    assert ((await run.result()).status, granted) == ("completed", ["uma"])


async def test_a_named_person_needs_the_role_too_and_votes_once(start, granted):
    run = await start(grant("ana", "ANA", "bo", tool="grant_by_two"))
    assert (await run.wait()).approvals[0].by == ["ana", "bo"]
    assert await refused(run.approve("it", by="ana")) == "FORBIDDEN"
    outcomes = [(await run.approve("it", by=name, roles=["it"])).outcome for name in ("ana", "Ana", "bo")]
    assert outcomes == ["counted", "repeat", "accepted"]


async def test_a_retry_by_someone_else_does_not_free_the_first_requester(start, granted):
    first = await start(grant(tool="grant_by_other"), actor="mona")
    await first.wait()
    await first.cancel()
    await first.result()
    run = await first.retry(actor="root")
    await run.wait()
    assert [await refused(run.approve("it", by=name)) for name in ("mona", "root")] == ["FORBIDDEN"] * 2
    await run.approve("it", by="bo")
    assert ((await run.result()).status, granted) == ("completed", ["uma"])


async def test_an_edit_that_names_others_hands_the_request_on(start, granted):
    run = await start(grant("ana"), actor="mona")
    await run.wait()
    assert await refused(run.approve("it", by="ana", args={"managers": ["mona"]})) == "NO_APPROVER"
    assert (await run.approve("it", by="ana", args={"user": "ula", "managers": ["bo"]})).outcome == "counted"
    (request,) = (await run.wait()).approvals
    assert (request.by, request.votes, granted) == (["bo"], [], [])
    assert await refused(run.approve("it", by="ana")) == "FORBIDDEN"
    await run.approve("it", by="bo")
    assert ((await run.result()).status, granted) == ("completed", ["ula"])


async def test_a_call_that_nobody_could_approve_fails_and_takes_no_fallback(start, granted):
    for steps, why in [
        (grant(fallback={"tool": "grant_by_owner"}), "gave 0"),
        (grant("mona"), "Whoever asked for the run does not count"),
        (grant("ana", None), "None, which is not a name"),
        (grant(" "), "not a name"),
        (grant(*map(str, range(51))), "gave 51"),
        (grant("ana", "ANA", tool="grant_by_two"), "It needs 2"),
        (grant(tool="grant_root", user="root"), "KeyError"),
    ]:
        error = (await (await start(steps, actor="mona")).result()).error
        assert error.code == "NO_APPROVER" and why in error.message
    assert granted == []
    assert (await (await start(grant(tool="grant_root"))).result()).status == "completed"


async def test_fixed_names(start, granted):
    run = await start(grant(tool="grant_by_owner"))
    assert (await run.wait()).approvals[0].by == ["olga"]


async def test_a_question_goes_to_the_people_and_roles_in_the_data(start, tools):
    @tools.read
    def teams() -> list[dict]:
        return [{"leads": ["ana", "bo"], "role": "eu"}, {"leads": ["cy"], "role": "us"}]

    ask = {"id": "ok", "for_each": "${all}", "ask": "Go?", "by": "${item.leads}", "roles": ["${item.role}"]}
    run = await start([step("all", "teams"), ask], plan={"result": "${ok}"})
    await until(run, "answer_requested", "ok[1]")
    asked = (await run.status()).questions
    assert [(one.by, one.roles) for one in asked] == [(["ana", "bo"], ["eu"]), (["cy"], ["us"])]
    assert await refused(run.answer("ok[1]", "no", by="ana", roles=["us"])) == "FORBIDDEN"
    assert await refused(run.answer("ok[1]", "no", by="cy", roles=["eu"])) == "FORBIDDEN"
    await run.answer("ok[0]", "yes", by="bo", roles=["eu"])
    await run.answer("ok[1]", "later", by="cy", roles=["us"])
    assert (await run.result()).result == ["yes", "later"]


@pytest.mark.parametrize("key", ["by", "roles"])
async def test_a_question_for_nobody_is_not_for_everybody(start, key):
    steps = [{"id": "nobody", "value": "${[]}"}, {"id": "ok", "ask": "Go?", key: "${nobody}"}]
    assert (await (await start(steps)).result()).error.code == "NO_APPROVER"


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"ask": "Go?", "by": "${nothing.lead}"}, "UNKNOWN_STEP"),
        ({"ask": "Go?", "roles": "${[[True]]}"}, "WRONG_TYPE"),
        ({"wait": 1, "by": "ana"}, "BAD_STEP"),
    ],
)
def test_the_check_reads_the_names(keys, code):
    verdict = check(Plan.model_validate({"steps": [{"id": "it", **keys}]}), {})
    assert [problem.code for problem in verdict.problems] == [code]


@pytest.mark.parametrize(
    "options",
    [{"by": []}, {"by": 3}, {"not_requester": "yes"}, {"not_requester": True, "roles": ["requester"]}],
)
def test_an_approval_that_cannot_work_is_refused(options):
    with pytest.raises(ToolDefinitionError):
        Approval(**options)
