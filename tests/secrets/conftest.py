import logging
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from sagaplan import Approval, Context, ToolError

log = logging.getLogger("accounts")


class Login(BaseModel):
    user: str
    password: SecretStr


class Issued(BaseModel):
    logins: list[Login]
    token: SecretBytes


@pytest.fixture
def world(tools):
    """Declares tools that take and make secrets, and are careless with them. Returns what they saw."""
    world = SimpleNamespace(seen=[], password="0ld-passw0rd", broken=True)

    @tools.read
    def issue() -> Issued:
        return Issued(logins=[Login(user="ada", password='made/by "tool"')], token=b"t0ken-bytes")

    @tools.read
    def untyped():
        return {"key": SecretStr("unty9ed-key")}

    @tools.read
    def echo(value=None):
        world.seen.append(("echo", value))
        return value

    @tools.read
    def sign_in(login: Login, token: SecretBytes | None = None) -> str:
        world.seen.append(("sign_in", login.password.get_secret_value(), token and token.get_secret_value()))
        return login.user

    @tools.write(approval=Approval(when=lambda args: world.seen.append(("gate", args["password"])) or True))
    def set_password(user: str, password: SecretStr) -> Login:
        if user == "nobody":
            log.warning("Refusing %s", password.get_secret_value())
            raise ToolError(
                f"{password.get_secret_value()!r} is no good.",
                details={"tried": [password.get_secret_value()]},
            )
        world.password = password.get_secret_value()
        world.seen.append(("set", user, world.password))
        return Login(user=user, password=password)

    @set_password.prepare
    def old_password(ctx: Context) -> SecretStr:
        return SecretStr(world.password)

    @set_password.compensate(retry=1)
    def restore(ctx: Context, result: Login) -> None:
        world.password = ctx.prepared.get_secret_value()
        world.seen.append(
            ("restore", ctx.args["password"], result.password.get_secret_value(), world.password)
        )

    @tools.write(approval=False)
    def rotate(key: SecretStr) -> SecretStr:
        try:
            raise ConnectionError(f"https://vault.example/?key={key.get_secret_value()}")
        except ConnectionError:
            log.exception("The line dropped.")
            raise

    @tools.write(approval=False)
    def use(key: SecretStr) -> None:
        world.seen.append(("use", key.get_secret_value()))

    @tools.read
    def verify() -> None:
        if world.broken:
            raise ToolError("It is broken.")

    return world
