import os
import re

import pytest

from tests.cli.shell import CHARGE, SHIP

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")


class Person:
    """At a pseudo-terminal."""

    def __init__(self, shell, arguments, term="xterm"):
        self.keyboard, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = shell.spawn(*arguments, env=os.environ | {"TERM": term}, **streams)
        os.close(theirs)
        self._unread = self.screen = b""

    def _read(self):
        self.screen += (data := os.read(self.keyboard, 65536))
        return data

    def sees(self, text):
        while text.encode() not in (plain := re.sub(rb"\x1b\[[0-9;?]*[A-Za-z]", b"", self._unread)):
            try:
                self._unread += self._read()
            except OSError:
                pytest.fail(f"It ended without showing {text!r}: {plain.decode()[-2000:]}")
        self._unread = plain.partition(text.encode())[2]

    def types(self, text):
        os.write(self.keyboard, text.encode())

    def leaves(self):
        try:
            while self._read():
                pass
        except OSError:
            os.close(self.keyboard)
        return self.process.wait()


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_neither_typing_ahead_nor_enter_approves(shell, term):
    person = Person(shell, shell.plan(CHARGE, SHIP), term)
    person.types("y\ny\nyes\n")

    person.sees("CANNOT be undone")
    person.sees("Approve ship?")
    person.types("\n")
    person.sees("[l]ater: \r\n" if term == "xterm" else "\r\n")
    person.sees("Approve ship?")
    person.types("n\n")
    person.sees("Why not?")
    person.types("wrong address\n")

    person.sees(": wrong address")
    assert (person.leaves(), shell.ledger) == (1, ["charge 5", "refund 5"])


def test_other_branches_go_on_and_anothers_decision_ends_the_prompt(shell):
    person = Person(shell, shell.plan(CHARGE, SHIP, {"id": "other", "tool": "held"}))
    person.sees("Approve ship?")

    shell.touch("release")
    person.sees("let go")
    assert shell("approve", shell.id, "ship", "--by", "dana").status == 0

    person.sees("approve, by dana")
    assert (person.leaves(), shell.ledger) == (0, ["charge 5", "ship 'home' 1 None"])


def test_reviews_questions_and_resolutions_are_asked_in_place(shell):
    steps = [
        {"id": "count", "ask": "How many?", "returns": {"type": "integer"}},
        {"id": "mail", "tool": "email", "after": ["count"]},
        {"id": "ship", "tool": "ship", "args": {"boxes": "${count}"}, "after": ["mail"]},
    ]
    person = Person(shell, [*shell.plan(*steps), "--review"])
    script = [
        ("Approve plan?", "y"),
        ("Your answer", "many"),
        ("Expected", None),
        ("Your answer", "4\x7f3"),
        ("Resolve mail?", "done"),
        ("Its result", ""),
        ("boxes: 3", None),
        ("Approve ship?", "later"),
    ]
    for shown, typed in script:
        person.sees(shown)
        if typed is not None:
            person.types(typed + "\n")

    person.sees(f"sagaplan approve {shell.id} ship")
    assert (person.leaves(), shell.ledger) == (3, ["email"])


def test_one_item_is_rejected_and_the_others_are_approved_together(shell):
    step = {"id": "s", "tool": "ship", "for_each": ["x", "y", "z"], "args": {"to": "${item}"}}
    shell(*shell.plan(step, on_failure="continue"))
    person = Person(shell, ["resume", shell.id])

    for shown, typed in [
        ("2 more items", None),
        ("[a]ll", "n"),
        ("Why not?", ""),
        ("1 more item", None),
        ("[a]ll", "a"),
    ]:
        person.sees(shown)
        if typed is not None:
            person.types(typed + "\n")

    assert (person.leaves(), len(shell.ledger)) == (1, 2)


def test_a_decision_that_was_queued_is_not_asked_for_again(shell):
    shell(*shell.plan({"id": "a", "tool": "ship"}, {"id": "b", "tool": "ship"}))
    shell("approve", shell.id, "a")
    person = Person(shell, ["resume", shell.id])

    person.sees("Approve b?")
    person.types("y\n")

    assert (person.leaves(), len(shell.ledger)) == (0, 2)
    assert b"Step a needs" not in person.screen and b"no longer waits" not in person.screen


def test_a_run_that_is_killed_after_its_prompt_leaves_the_echo_and_the_cursor(shell):
    slow = {"id": "slow", "tool": "charge", "args": {"cents": 5, "slowly": True}, "after": ["ship"]}
    person = Person(shell, shell.plan({"id": "ship", "tool": "ship"}, slow))
    person.sees("Approve ship?")
    assert not termios.tcgetattr(person.keyboard)[3] & termios.ECHO
    person.types("y\n")
    person.sees("approve, by")

    person.process.kill()

    assert termios.tcgetattr(person.keyboard)[3] & termios.ECHO
    person.leaves()
    assert re.findall(rb"\x1b\[\?25([hl])", person.screen)[-1] == b"h"
