"""What every route works with, and who is calling."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import Field

from sagaplan.client.names import this_user
from sagaplan.client.run import Run
from sagaplan.client.session import Session
from sagaplan.errors import Refused, SagaplanError
from sagaplan.plan.policy import Actor
from sagaplan.settings import EnvSettings
from sagaplan.starter import Client
from sagaplan.store import authorization, tokens
from sagaplan.store.core import Store, StoreUnavailable
from sagaplan.tools.toolbox import Toolbox

_RECHECK_SECONDS = 2.0


class ApiSettings(EnvSettings):
    max_body_bytes: int = Field(default=2 << 20, ge=1024)
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s()<>#?]+$")


class Unauthenticated(SagaplanError):
    code = "UNAUTHENTICATED"


def forbidden(message: str) -> Refused:
    return Refused(message, code="FORBIDDEN")


@dataclass(frozen=True)
class Service:
    session: Session
    tools: Toolbox | None
    options: ApiSettings
    loopback: bool
    local_roles: tuple[str, ...] = ()
    """Besides admin, the roles of whoever calls while there are no tokens."""
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def store(self) -> Store:
        return self.session.store

    def toolbox(self) -> Toolbox:
        if self.tools is None:
            raise Refused(
                "This server has no tools, so it only reads and steers runs. "
                "Start it in a project, or with --tools.",
                code="NO_TOOLS",
            )
        return self.tools

    async def is_open(self) -> bool:
        """Revoked tokens count, since a server on loopback may have been put behind a proxy."""
        return self.loopback and not await self.store.read(tokens.ever_made)

    async def identify(self, secret: str | None) -> "Caller":
        if secret and (person := await self.store.read(tokens.holder, secret)):
            return Caller(self, person, secret)
        # Chat clients send some key whether or not one is needed.
        if await self.is_open():
            return Caller(self, Actor(name=this_user(), roles=(authorization.ADMIN, *self.local_roles)), None)
        fault = "That token is unknown or revoked." if secret else "Send Authorization: Bearer TOKEN."
        raise Unauthenticated(f"{fault} An operator makes one with: sagaplan token add NAME")


@dataclass(frozen=True)
class Caller:
    service: Service
    person: Actor
    secret: str | None = field(repr=False)

    @property
    def client(self) -> Client:
        return Client(self.service.session, self.service.toolbox())

    async def requester_of(self, run: str) -> str:
        return await self.service.store.read(authorization.requester_of, self.person, run)

    async def seen(self, run: str) -> Run:
        await self.requester_of(run)
        return Run(self.service.session, run)

    async def steered(self, run: str) -> Run:
        requester = await self.requester_of(run)
        if not authorization.may_act(self.person, requester):
            raise forbidden(f"Only {requester}, who started run {run!r}, or an admin may do that.")
        return Run(self.service.session, run)

    async def dismissal(self) -> None:
        """Return once the caller should no longer be answered: the server stops, or their access ends."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.service.stopping.wait(), _RECHECK_SECONDS)
                return
            try:
                await self.service.identify(self.secret)
            except Unauthenticated:
                return
            except StoreUnavailable:
                continue
