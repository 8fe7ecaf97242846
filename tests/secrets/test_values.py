"""Sealing and opening values, undoing masks and scrubbing, without a run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretBytes, SecretStr

from sagaplan import Plan, SagaplanError, Toolbox
from sagaplan.activities.arguments import for_invoke, for_prepare
from sagaplan.engine.commands import Invoke, Prepare
from sagaplan.llm.context import cut
from sagaplan.plan.sealed import MASK, masked
from sagaplan.planner.plan_writer import with_defaults
from sagaplan.secrets import scrubbing
from sagaplan.secrets.given import with_masks_undone
from sagaplan.secrets.vault import Owner, Vault
from sagaplan.settings import Settings
from sagaplan.tools.signature import Returns
from tests.tools.stages import command

VAULT = Vault(Settings(secret_key="k" * 32), lambda key_id: Owner("run", key_id))
A, B = VAULT.seal("a"), VAULT.seal("b")


@dataclass
class Pair:
    name: str
    key: SecretStr


class Basic(BaseModel):
    kind: Literal["basic"]
    value: SecretStr = Field(alias="text")


class Named(BaseModel):
    kind: Literal["named"]
    value: str = Field(alias="text")


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (SecretStr, SecretStr("a"), A),
        (SecretBytes | None, SecretBytes(b"a"), A),
        (list[Pair], [Pair(MASK, SecretStr("a"))], [{"name": MASK, "key": A}]),
        (dict[int, tuple[int, SecretStr]], {1: (2, SecretStr("b"))}, {"1": [2, B]}),
        (set[SecretStr], {SecretStr("a")}, [A]),
        (Basic | Named, Basic(kind="basic", text="a"), {"kind": "basic", "text": A}),
        (Any, {"keys": [SecretStr("a"), "b"]}, {"keys": [A, "b"]}),
    ],
)
def test_a_result_is_sealed_and_comes_back_whole(annotation, value, stored):
    returns = Returns(annotation)
    assert returns.dump(value, VAULT) == stored
    assert returns.load(stored, VAULT) == value


def test_a_result_that_can_be_read_only_once_is_sealed_too():
    assert Returns(Iterable[SecretStr]).dump((text for text in "ab"), VAULT) == [A, B]


def taking(annotation):
    def function(value): ...

    function.__annotations__ = {"value": annotation}
    return Toolbox().read(function)


def test_a_secret_is_validated_once_and_stored_as_the_function_gets_it():
    tool = taking(Annotated[SecretStr, Field(max_length=1), AfterValidator(lambda _: SecretStr("b"))])
    call = for_prepare(tool, command(Prepare, tool), {"value": A}, {}, VAULT)
    stored = call.as_stored(tool, VAULT, {"value": A})
    final, given = stored.final.data, stored.given.data
    assert (final, given) == ({"value": B}, {"value": A})
    invoked = for_invoke(tool, command(Invoke, tool, final=True), final, given, vault=VAULT)
    assert invoked.keywords == {"value": SecretStr("b")}


def test_only_the_member_of_a_union_that_declares_a_secret_gets_it():
    tool = taking(Basic | Named)
    opened = VAULT.open_declared({"value": {"kind": "basic", "text": A}}, tool.secrets)
    assert opened["value"]["text"] == "a"
    with pytest.raises(SagaplanError, match=r"value\.text: this takes no secret"):
        VAULT.open_declared({"value": {"kind": "named", "text": A}}, tool.secrets)


def test_asterisks_follow_their_item_in_a_list_or_are_refused():
    before = [{"user": "ada", "key": A}, {"user": "bo", "key": B}]
    ada, bo = masked(before)
    assert with_masks_undone([bo], before) == before[1:]
    assert with_masks_undone([bo, ada], before) == before[::-1]
    assert with_masks_undone([ada, bo | {"user": "cy"}], before) == [before[0], {"user": "cy", "key": B}]
    for edited, old in (([bo | {"user": "cy"}], before), ([MASK], [A, B])):
        with pytest.raises(SagaplanError, match="which secret"):
            with_masks_undone(edited, old)


def test_a_secret_is_scrubbed_when_it_is_escaped_or_cut_short():
    with scrubbing.one_call():
        scrubbing.note(["p@ss wörd", "0123456789abcdefghijklmnopqrstuvwxyz"])
        text = 'p%40ss+w%C3%B6rd "p@ss w\\u00f6rd" 0123456789abc...nopqrstuvwxyz!'
        assert scrubbing.scrubbed(text) == f'{MASK} "{MASK}" {MASK}...{MASK}!'
    assert scrubbing.scrubbed(text) == text


def test_a_long_secret_is_masked_in_a_prompt_that_is_cut():
    assert cut({"key": VAULT.seal("x" * 9000)}, 100) == f'{{"key":"{MASK}"}}'


def test_a_saved_plan_gets_no_default_for_a_secret():
    plan = Plan(inputs={"key": {"secret": True}, "user": {}}, steps=[])
    assert with_defaults(plan, {"key": A, "user": "ada"}).inputs == {
        "key": {"secret": True},
        "user": {"default": "ada"},
    }


def test_a_short_key_is_refused_and_not_quoted():
    with pytest.raises(SagaplanError, match=r"SAGAPLAN_SECRET_KEY.*32 characters") as refused:
        Settings.load(secret_key=f"{'k' * 32},hunter")
    assert "hunter" not in refused.value.message
