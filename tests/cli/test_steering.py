import httpx2
import pytest

from tests.cli.shell import CHARGE, SHIP


def test_a_request_of_another_step_is_refused(shell):
    view = shell(*shell.plan({"id": "a", "tool": "ship"}, {"id": "b", "tool": "ship"}), "--json").json
    request = next(one["request"] for one in view["approvals"] if one["step"] == "a")

    for verdict in ("approve", "reject"):
        ran = shell(verdict, shell.id, "b", "--request", request, "--json")
        assert (ran.status, ran.json["error"]["code"]) == (1, "WRONG_REQUEST")
    assert len(shell("resume", shell.id, "--json").json["approvals"]) == 2


def test_edited_arguments_are_read_by_the_declared_type_or_the_present_one(shell):
    shell(*shell.plan({"id": "a", "tool": "ship"}, {"id": "b", "tool": "ship", "args": {"to": "work"}}))

    assert shell("approve", shell.id, "a", "--arg", "boxes=many").status == 2
    assert "Did you mean 'boxes'?" in shell("approve", shell.id, "a", "--arg", "boxs=2").err
    assert shell("approve", shell.id, "a", "--arg", "memo=12").status == 0
    (shell.folder / "sagaplan.toml").unlink()
    assert shell("approve", shell.id, "b", "--arg", "to=12", "--arg", "boxes=3").status == 0

    assert shell("resume", shell.id, "--tools", "tools.py").status == 0
    assert sorted(shell.ledger) == ["ship '12' 3 None", "ship 'home' 1 '12'"]


def test_the_items_of_a_for_each_are_approved_together(shell):
    waiting = shell(
        *shell.plan({"id": "s", "tool": "ship", "for_each": ["x", "y"], "args": {"to": "${item}"}})
    )

    assert "'s[0]'" in waiting.out
    shell(*waiting.offered("Approve all 2"))

    assert shell("resume", shell.id).status == 0
    assert sorted(shell.ledger) == ["ship 'x' 1 None", "ship 'y' 1 None"]


@pytest.mark.parametrize("gate", ["by=['dana']", "not_requester=True"])
def test_a_printed_approval_asks_for_a_name_if_the_user_may_not_decide(shell, gate):
    tools = shell.folder / "tools.py"
    tools.write_text(tools.read_text().replace("Approval()", f"Approval({gate})"))

    *words, name = shell(*shell.plan({"id": "ship", "tool": "ship"})).offered("Approve")

    assert (words[-1], name) == ("--by", "NAME")
    assert shell(*words, "dana").status == 0
    assert (shell("resume", shell.id).status, shell.ledger) == (0, ["ship 'home' 1 None"])


def test_a_rejection_compensates(shell):
    shell(*shell.plan(CHARGE, SHIP))

    shell("reject", shell.id, "ship", "--by", "dana", "--reason", "wrong address")

    ran = shell("resume", shell.id)
    assert (ran.status, shell.ledger) == (1, ["charge 5", "refund 5"])
    assert "Rejected by dana: wrong address" in ran.out


def test_a_plan_under_review_runs_nothing_until_approved(shell):
    waiting = shell(*shell.plan(CHARGE), "--review")

    assert (waiting.status, shell.ledger) == (3, [])
    shell(*waiting.offered("Approve"))
    assert (shell("resume", shell.id).status, shell.ledger) == (0, ["charge 5"])


def test_an_answer_is_read_by_what_the_question_returns(shell):
    steps = [{"id": "n", "ask": "How many?", "returns": {"type": "integer"}}, {"id": "t", "ask": "Which?"}]
    assert shell(*shell.plan(*steps, result=["${n}", "${t}"])).status == 3

    assert shell("answer", shell.id, "n", "several").status == 2
    shell("answer", shell.id, "n", "-5")
    shell("answer", shell.id, "t", "5")

    assert shell("resume", shell.id, "--json").json["result"] == [-5, "5"]


def test_an_unknown_write_is_resolved_by_the_printed_command(shell):
    waiting = shell(*shell.plan({"id": "mail", "tool": "email"}))

    assert waiting.status == 3
    assert "Traceback" not in waiting.err
    shell(*waiting.offered("It did happen"))
    assert (shell("resume", shell.id).status, shell.ledger) == (0, ["email"])
    numbers = [event["number"] for event in shell("events", shell.id, "--after", "2", "--json").json]
    assert numbers == list(range(3, len(numbers) + 3)) != []


def test_download_stays_in_the_folder_and_replaces_nothing(shell):
    names = ["../../.env", "b.txt"]
    shell(*shell.plan({"id": "r", "tool": "report", "for_each": names, "args": {"name": "${item}"}}))

    assert "b.txt" in shell("download", shell.id).err
    assert shell("download", shell.id, "r[0]", "--json").json["path"] == "env"
    assert (shell.folder / "env").read_text() == "the report ../../.env"
    assert shell("download", shell.id, "b.txt", "--out", "env").status == 2
    assert shell("download", shell.id, "b.txt", "--out", "env", "--force").status == 0
    assert (shell.folder / "env").read_text() == "the report b.txt"


def test_approvals_of_one_run_shows_every_item_in_full(shell):
    step = {"id": "s", "tool": "erase", "for_each": ["x", "y"], "args": {"name": "${item}"}}
    assert f"In full: sagaplan approvals {shell.id}\n" in shell(*shell.plan(step)).out

    shown = shell("approvals", shell.id).out

    for name in "xy":
        assert f'{{"name": "{name}"}}' in shown and f"the end of {name}" in shown
    assert (shown.count("  Approve:"), shown.count("Approve all 2:")) == (2, 1)


def test_a_printed_resolution_does_not_answer_a_later_attempt(shell):
    waiting = shell(*shell.plan({"id": "mail", "tool": "email"}))
    shell("resolve", shell.id, "mail", "retry")
    assert (shell("resume", shell.id).status, shell.ledger) == (3, ["email", "email"])

    shell(*waiting.offered("Call it again"))

    assert (shell("resume", shell.id).status, shell.ledger) == (3, ["email", "email"])
    assert "has been tried again since you looked" in shell("events", shell.id).out


def test_doctor_names_the_open_runs_that_changed_tools_would_hold_up(shell):
    def open_runs(*options):
        checks = shell("doctor", "--json", *options).json["checks"]
        return next((one["status"], one["message"]) for one in checks if one["name"] == "open runs")

    assert shell(*shell.plan(CHARGE, SHIP)).status == 3
    changed = (shell.folder / "tools.py").read_text().replace("@charge.compensate\n", "")
    (shell.folder / "changed.py").write_text(changed.replace("Approval()", "Approval(), queue='docks'"))

    assert open_runs()[0] == "ok"
    status, message = open_runs("--tools", "changed.py")
    assert (status, shell.ledger) == ("warning", ["charge 5"])
    assert f"{shell.id}: 'ship' has changed its queue; 'charge' has changed its compensation." in message

    source = (shell.folder / "tools.py").read_text()
    (shell.folder / "moved.py").write_text(source.replace("\ndef charge(", "(queue='bank')\ndef charge("))
    assert f"{shell.id}: 'charge' has changed its queue." in open_runs("--tools", "moved.py")[1]


def test_a_sent_value_is_read_by_what_the_step_returns(shell):
    steps = [{"id": "n", "receive": "A number", "returns": {"type": "integer"}}, CHARGE]
    shell(*shell.plan(*steps, result="${n}"), "--detach")

    assert "Its receive steps are: n." in shell("send", shell.id, "charge", "1").err
    assert shell("send", shell.id, "n", "many").status == 2
    assert shell("send", shell.id, "n", "-5", "--json").json["outcome"] == "accepted"
    assert shell("send", shell.id, "n", "6").status == 1
    assert shell("resume", shell.id, "--json").json["result"] == -5


@pytest.mark.slow
def test_a_server_with_its_own_worker_gives_out_its_own_address(shell):
    server = shell.spawn("serve", "--port", "0")
    url = server.stdout.readline().split()[-1]
    steps = [{"id": "url", "value": "${callback_url('ping')}"}, {"id": "ping", "receive": "A ping"}]
    shell(*shell.plan(*steps, result="${ping}"), "--detach")
    while not (
        given := [one["result"] for one in shell("status", shell.id, "--json").json["steps"] if one["result"]]
    ):
        assert server.poll() is None

    assert given[0].startswith(f"{url}/callbacks/")
    assert httpx2.post(given[0], json="pong", trust_env=False).status_code == 202
    assert shell("status", shell.id, "--wait", "--json").json["result"] == "pong"
