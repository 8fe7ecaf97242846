"""How runs with blocks, callbacks and locks read in the terminal."""

from tests.cli.shell import CHARGE

PAY = CHARGE | {"args": {"cents": "${item}"}}


def people(items, *steps, **more):
    return {"id": "people", "for_each": list(items), "steps": steps, **more}


def test_many_items_take_few_lines_and_the_failed_ones_are_named_under_completed(shell):
    check = {"id": "check", "tool": "refuse", "when": "${item} == 17", "after": ["charge"]}

    ran = shell(*shell.plan(people(range(20), PAY, check, on_item_failure="skip")))
    status = shell("status", shell.id)

    assert ran.status == 0 and len(ran.out.splitlines()) < 45
    for out in (ran.out, status.out):
        assert "completed, without 1 failed item." in out
        assert "people[17]  17\n      TOOL_FAILED at people[17].check: No." in out
    assert "20 items: 19 done, 1 compensated" in status.out


def test_steps_of_one_local_name_are_approved_apart_and_a_block_shows_its_steps(shell):
    ship = {"id": "ship", "tool": "ship"}
    other = {"id": "other", "steps": [ship]}
    whole = {"id": "whole", "approval": True, "steps": [CHARGE]}
    waiting = shell(*shell.plan(people("xy", ship | {"args": {"to": "${item}"}}), other, whole))

    assert '"tool": "charge"' in waiting.out.partition("needs approval to run a block")[2]
    assert waiting.offered("Approve all 2")[-1] == "people.ship"
    shell(*waiting.offered("Approve all 2"))

    left = shell("resume", shell.id, "--json").json["approvals"]
    assert sorted(request["step"] for request in left) == ["other.ship", "whole"]
    assert sorted(shell.ledger) == ["ship 'x' 1 None", "ship 'y' 1 None"]


def test_a_run_that_waits_for_a_callback_is_followed_on_and_says_how_to_send(shell):
    process = shell.spawn(*shell.plan(people("x", {"id": "shipped", "receive": "It has shipped"})))
    hint = next(line for line in process.stdout if "To send it yourself" in line)
    status = shell("status", shell.id)

    assert f"send {shell.id} 'people[0].shipped' VALUE" in hint
    assert status.status == 0 and "for a value: It has shipped" in status.out
    shell("send", shell.id, "people[0].shipped", "1")
    assert process.wait() == 0


def test_retry_is_not_offered_for_an_unknown_write_once_the_run_is_cancelled(shell):
    inner = {"id": "order", "steps": [{"id": "email", "tool": "email"}]}
    assert "Call it again" in shell(*shell.plan(inner)).out

    shell("cancel", shell.id)

    out = shell("resume", shell.id).out
    assert "It did happen" in out and "Call it again" not in out


def test_retry_is_not_offered_for_a_paused_block(shell):
    block = {"id": "order", "steps": [{"id": "one", "value": 0}], "result": "${1 / one}"}

    out = shell(*shell.plan(block, on_failure="pause")).out

    assert "Step order needs attention" in out and "Let it fail" in out and "Try it again" not in out
