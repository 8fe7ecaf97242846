"""The state that all routes share, and the identity of the caller."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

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
    max_open_runs: int = Field(default=100, ge=0)
    max_body_bytes: int = Field(default=2 << 20, ge=1024)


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
    """The roles that every caller has, besides admin, while there are no tokens."""
    playbooks: Path | None = None
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def store(self) -> Store:
        return self.session.store

    def toolbox(self) -> Toolbox:
        if self.tools is None:
            raise Refused(
                "This server has no tools, so it can show and control runs but cannot start them. Start it "
                "in a project, or with --tools.",
                code="NO_TOOLS",
            )
        return self.tools

    async def allows_anonymous(self) -> bool:
        """Return whether callers need no token: the server is on loopback, and no token was ever made.

        Revoked tokens count too, because a server on loopback may have been put behind a proxy.
        """
        return self.loopback and not await self.store.read(tokens.ever_made)

    async def identify(self, secret: str | None) -> "Caller":
        """Return the caller that a token belongs to, or raise `Unauthenticated`."""
        if secret and (person := await self.store.read(tokens.holder, secret)):
            return Caller(self, person, secret)
        # An unknown token is ignored here, because chat clients send a key whether or not one is needed.
        if await self.allows_anonymous():
            return Caller(self, Actor(name=this_user(), roles=(authorization.ADMIN, *self.local_roles)), None)
        reason = "That token is unknown or revoked." if secret else "Send Authorization: Bearer TOKEN."
        raise Unauthenticated(f"{reason} An operator makes one with: sagaplan token add NAME")


@dataclass(frozen=True)
class Caller:
    service: Service
    person: Actor
    secret: str | None = field(repr=False)

    @property
    def client(self) -> Client:
        return Client(self.service.session, self.service.toolbox(), self.service.playbooks)

    async def requester_of(self, run: str) -> str:
        return await self.service.store.read(authorization.requester_of, self.person, run)

    async def readable_run(self, run: str) -> Run:
        """Return a handle to the run, or raise if the caller may not see it."""
        await self.requester_of(run)
        return Run(self.service.session, run)

    async def controllable_run(self, run: str) -> Run:
        """Return a handle to the run, or raise unless the caller started it or is an admin."""
        requester = await self.requester_of(run)
        if not authorization.may_act(self.person, requester):
            raise forbidden(f"Only {requester}, who started run {run!r}, or an admin may do that.")
        return Run(self.service.session, run)

    async def wait_for_shutdown_or_revocation(self) -> None:
        """Return when the server starts to stop, or when the caller's access ends."""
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
