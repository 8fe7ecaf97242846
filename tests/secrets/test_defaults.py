"""A secret default is made once, like any other, and is never stored or shown as plain text."""

import itertools
import json
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from sagaplan import Client, Context, Plan, Retry, Toolbox, ToolError, Worker
from sagaplan.plan.sealed import MASK
from sagaplan.settings import Settings
from tests.support.fixtures import step, until

HIDDEN = SecretStr("hidden-word")


class Account(BaseModel):
    user: str
    pin: SecretStr = "hidden-pin"


def declare(tools, **options):
    seen, numbers = [], itertools.count()

    @tools.write(idempotent=True, retry=Retry(attempts=2, delay=0.01), **options)
    def create(
        ctx: Context,
        account: Account,
        made: Annotated[SecretStr, Field(default_factory=lambda: SecretStr(f"hidden-{next(numbers)}"))],
        plain: SecretStr = "hidden-plain",
        undeclared: Any = HIDDEN,
    ) -> None:
        seen.append((made.get_secret_value(), ctx.args.get("made")))
        if ctx.attempt == 1:
            raise ConnectionError(f"No reply for {made.get_secret_value()}.")

    return seen


def stored(folder):
    files = list(folder.glob("a.db*"))
    assert files
    return b"".join(file.read_bytes() for file in files)


def settings_in(folder, key="k" * 32):
    return Settings.load(database_url=f"sqlite:///{folder / 'a.db'}", secret_key=key)


CREATE = Plan(steps=[step("a", "create", {"account": {"user": "ada"}})])


@pytest.mark.parametrize(("approval", "key"), [(False, "k" * 32), (True, "k" * 32), (True, None)])
async def test_it_is_made_once_and_kept_out_of_the_store(settings, tmp_path, tools, approval, key):
    seen, settings = declare(tools, approval=approval), settings_in(tmp_path, key)
    async with (
        await Client.connect(tools, settings=settings) as client,
        Worker(tools, grace=0, settings=settings),
    ):
        run = await client.start(CREATE)
        if approval:
            await until(run, "approval_requested")
            masked = {"account": {"user": "ada", "pin": MASK}, "made": MASK, "plain": MASK}
            shown = (await run.status()).approvals[0].args
            assert shown == (masked if key else {"account": {"user": "ada"}})
            await run.approve("a")
        assert (await run.result()).status == "completed"
        assert b"hidden-" not in stored(tmp_path)
    assert "hidden-" not in json.dumps(tools.specs()["create"].input_schema)
    assert len(seen) == 2
    if key:
        assert len({*seen[0], *seen[1]}) == 1


async def test_an_approved_call_keeps_the_default_that_it_was_approved_with(settings, tmp_path, tools):
    seen, settings, deployed = [], settings_in(tmp_path), Toolbox(tools.name)
    for box, default in ((tools, SecretStr("old")), (deployed, SecretStr("new"))):

        @box.write
        def send(key: SecretStr = default) -> None:
            seen.append(key.get_secret_value())

    async with await Client.connect(tools, settings=settings) as client:
        async with Worker(tools, grace=0, settings=settings):
            run = await client.start(Plan(steps=[step("a", "send")]))
            await until(run, "approval_requested")
        async with Worker(deployed, grace=0, settings=settings):
            await run.approve("a")
            await run.result()
    assert seen == ["old"]


async def test_a_secret_is_removed_from_an_errors_code(tools, start):
    @tools.read
    def refuse(key: SecretStr = HIDDEN) -> None:
        raise ToolError("It is no good.", code=f"BAD_{key.get_secret_value()}")

    assert (await (await start([step("a", "refuse")])).result()).error.code == f"BAD_{MASK}"
