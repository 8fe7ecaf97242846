"""Sealing the secrets in what a client sends to a run, before the store or Temporal sees it."""

import asyncio
from typing import Any

from sagaplan.client.session import Session
from sagaplan.errors import Refused
from sagaplan.plan import limits
from sagaplan.plan.check.secret_types import holds_secret, secrets_of
from sagaplan.plan.jsondata import clean
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.sealed import has_sealed
from sagaplan.secrets.given import seal_typed, with_masks_undone
from sagaplan.secrets.keys import known_keys
from sagaplan.store import calls, secrets


async def seal_edits(session: Session, run: str, request: str, edits: dict[str, Any]) -> Any:
    tool, before = await session.store.read(secrets.requested, run, request)
    if tool is None and before is None and await session.store.read(secrets.has_schemas, run):
        raise Refused(
            "The run has no such request. List the open ones: sagaplan approvals", code="STALE_REQUEST"
        )
    takes, _ = await session.store.read(secrets.schemas_of, run, tool)
    vault, declared = secrets.vault_of(session.settings, session.store, run), secrets_of(takes)
    for name in (name for name in edits if holds_secret(declared) and declared.field(str(name)) is None):
        hint = did_you_mean(str(name), declared.names())
        raise Refused(f"{tool!r} has no argument {name!r:.100}.{hint}", code="INVALID_ARGUMENTS")

    def seal() -> Any:
        edited = with_masks_undone(clean(vault.seal_objects(edits), limits.NESTING), before)
        # A plan that gives its secrets as plain text needs no key, and neither does an edit of them.
        needs_key = has_sealed([before, edited]) or known_keys(session.settings)
        return seal_typed(vault, edited, declared) if needs_key else edited

    return await asyncio.to_thread(seal)


async def seal_result(session: Session, run: str, call: str, result: Any) -> Any:
    record = (await session.store.read(calls.rows, run, [call])).get(call) if call.isprintable() else None
    _, gives = await session.store.read(secrets.schemas_of, run, record.tool if record else None)
    vault = secrets.vault_of(session.settings, session.store, run)
    return await asyncio.to_thread(
        lambda: seal_typed(vault, clean(vault.seal_objects(result), limits.NESTING), secrets_of(gives))
    )
