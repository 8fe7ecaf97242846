"""A handle on one run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from sagaplan.client import callbacks, notes, signals
from sagaplan.client.launcher import launch
from sagaplan.client.names import actor_of, new_id, this_user, valid_id
from sagaplan.client.progress import changes
from sagaplan.client.reconciliation import is_idle, reconcile
from sagaplan.client.session import RPC_TIMEOUT, NoWorkflow, Session, temporal_errors
from sagaplan.engine.decisions import Action, SignalResult
from sagaplan.engine.events import Event
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Failure
from sagaplan.errors import BadInput, Refused
from sagaplan.plan.jsondata import clean_text, digest
from sagaplan.plan.policy import Actor
from sagaplan.store import blobs, deliveries, queries, rates, retries, runs, termination
from sagaplan.store.core import StoreUnavailable
from sagaplan.store.runs import RunRow
from sagaplan.store.views import WHOLE, RevisionView, RunView, ValueLimits

_CLOSE_SECONDS = 5.0


class Run:
    """Get one from `Client.start` or `Client.run`. A decision that is refused raises `SagaplanError`."""

    def __init__(self, session: Session, run_id: str) -> None:
        self._session = session
        self._store = session.store
        self.id = run_id

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    @property
    def link(self) -> str | None:
        """The run's page in the Temporal UI, once the client has connected, if the UI's address is known."""
        return self._session.connection.link(self.id) if self._session.connection else None

    async def status(self, *, values: bool = True, limits: ValueLimits = WHOLE) -> RunView:
        """The run as it is now. `values=False` leaves out the steps' arguments and results.

        `limits` is for the command line and the API, which print a shared value once for each use.
        """
        held = await reconcile(self._session, await self._store.read(runs.get, self.id))
        return await self._view(held, values=values, limits=limits)

    async def _view(self, held: list[str], *, values: bool = True, limits: ValueLimits = WHOLE) -> RunView:
        """`held` has the notes that come from Temporal."""

        def read(connection: Connection) -> tuple[RunView, list[str]]:
            view = queries.view(connection, self.id, values=values, limits=limits)
            missed = notes.of_deliveries(deliveries.of_run(connection, self.id))
            if view.ended:
                return view, missed
            for_rates = notes.of_rates(view, rates.waits_of(connection, self.id))
            return view, [*held, *notes.of_waits(view), *notes.of_attempts(view), *for_rates, *missed]

        view, all_notes = await self._store.read(read)
        return view.model_copy(update={"notes": all_notes, "link": self.link})

    async def wait(self) -> RunView:
        """Return once the run has ended, or can do nothing more without a person."""
        return await self._until_idle(lambda view: bool(view.approvals or view.questions or view.attention))

    async def _until_idle(self, is_wanted: Callable[[RunView], bool]) -> RunView:
        """Return once the run has ended, or has nothing to do and waits for what the caller looks for."""
        seen = None
        async with aclosing(changes(self._session, self.id, every=0.2)) as changed:
            async for status, last_event in changed:
                if status not in ("waiting", "needs_attention") or last_event == seen:
                    continue
                # The record says `waiting` until a worker has read a decision that is on its way.
                if await is_idle(self._session, self.id):
                    if is_wanted(view := await self.status()):
                        return view
                    # It may wait days for a callback, and needs no second look until its log has grown.
                    seen = last_event
        return await self.result()

    async def result(self) -> RunView:
        """Return once the run has ended, however it ended."""
        async for _ in changes(self._session, self.id):
            pass
        if self._session.connection:
            # The record ends a moment before the workflow, whose worker may be about to stop.
            with suppress(TimeoutError, WorkflowFailureError, RPCError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await (await self._session.handle(self.id)).result()
        return await self._view([])

    async def events(
        self, after: int = 0, *, follow: bool = True, brief: bool = False
    ) -> AsyncIterator[Event]:
        """Every event with a number above `after`, in order, and with `follow` until the run ends.

        With `brief`, arguments over 1 MiB give only their size, as such results always do.
        """
        async with aclosing(changes(self._session, self.id)) as changed:
            async for _, latest in changed:
                while after < latest:
                    try:
                        page = await self._store.read(queries.events, self.id, after, brief=brief)
                    except StoreUnavailable:
                        await asyncio.sleep(0.5)
                        continue
                    for event in page:
                        yield event
                    after = page[-1].number if page else latest
                if not follow:
                    return

    async def revisions(self) -> list[RevisionView]:
        return await self._store.read(queries.revisions, self.id)

    async def download(self, file: Mapping[str, Any] | str) -> bytes:
        """The bytes of a `File` in a result, given as it appears there or by its `file` id."""
        file_id = file.get("file") if isinstance(file, Mapping) else file
        if not isinstance(file_id, str):
            raise BadInput(
                'Expected a File, such as {"file": ID, "name": ..., "media_type": ..., "size": ...}.'
            )
        return await self._store.read(blobs.fetch, file_id, self.id)

    async def approve(
        self,
        request: str | Sequence[str],
        *,
        by: str | None = None,
        roles: Sequence[str] = (),
        reason: str | None = None,
        args: Mapping[str, Any] | None = None,
    ) -> SignalResult:
        """`request` is a step's id, or the ids of requests. `args` replaces just those arguments."""
        return await self._decide(
            request, "approve", by, roles, reason=reason, args=dict(args) if args else None
        )

    async def reject(
        self, request: str, *, by: str | None = None, roles: Sequence[str] = (), reason: str | None = None
    ) -> SignalResult:
        return await self._decide(request, "reject", by, roles, reason=reason)

    async def answer(
        self, request: str, value: Any, *, by: str | None = None, roles: Sequence[str] = ()
    ) -> SignalResult:
        return await self._decide(request, "answer", by, roles, value=value)

    async def send(self, step: str, value: Any = None) -> SignalResult:
        """Give a `receive` step its value. `step` is a call's id, such as `people[3].shipped`."""
        return await callbacks.send(self._session, self.id, step, value)

    async def _decide(
        self, name: str | Sequence[str], verdict: str, by: str | None, roles: Sequence[str], **more: Any
    ) -> SignalResult:
        who = {
            "by": this_user() if by is None else by,
            "roles": [roles] if isinstance(roles, str) else list(roles),
        }
        return await signals.decide(self._session, self.id, name, verdict=verdict, **who, **more)

    async def resolve(
        self,
        step: str,
        action: Action,
        *,
        result: Any = None,
        by: str | None = None,
        reason: str | None = None,
        attention_id: str | None = None,
    ) -> SignalResult:
        """Say what became of a call that needs attention, or of one that a finished run left in doubt.

        With the step's `attention_id`, it is refused if the call has been tried again since that was read.
        """
        said = {
            "step": step,
            "action": action,
            "result": result,
            "reason": reason,
            "attention_id": attention_id,
        }
        return await signals.resolve(self._session, self.id, by=this_user() if by is None else by, **said)

    async def cancel(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Ask the run to stop and compensate. A second cancel changes nothing."""
        row = await self._store.read(runs.get, self.id)
        if row.ended and row.status != "cancelled":
            raise Refused(
                f"Run {self.id!r} has already {row.status}, so there is nothing to cancel.", code="RUN_ENDED"
            )
        if row.ended:
            return
        await launch(self._session, row)
        message = clean_text(f"Cancelled by {by or this_user()}{f': {reason}' if reason else '.'}"[:1000])
        try:
            with temporal_errors():
                await (await self._session.handle(self.id)).cancel(reason=message, rpc_timeout=RPC_TIMEOUT)
        except NoWorkflow:
            await reconcile(self._session, row)
            lost = Failure.of("LOST", "Temporal no longer knows this run, so nothing was compensated.")
            await self._store.write(termination.record_termination, self.id, lost)

    async def retry(
        self, *, id: str | None = None, actor: Actor | str | None = None, roles: Sequence[str] = ()
    ) -> "Run":
        """Continue a failed or cancelled run as a new one. Without `actor`, it runs as the old one did."""
        old = await self._store.read(runs.get, self.id)
        await reconcile(self._session, old, explain=False)
        await self._session.temporal()
        options: RunOptions = old.options
        if actor is not None or roles:
            options = options.taken_over_by(actor_of(actor or options.actor.name, roles))
        new = RunRow(
            id=new_id() if id is None else valid_id(id),
            salt=uuid4().hex,
            queue=old.queue,
            fingerprint=digest(["retry", old.salt]),
            options=options,
        )
        row = await self._session.add_run(lambda store, row: retries.open_retry(store, self.id, row), new)
        await launch(self._session, row)
        return Run(self._session, row.id)
