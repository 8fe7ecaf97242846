"""A call's secrets: opened on the way to its tool, and sealed again in what is kept of the call."""

import asyncio
from typing import Any

from sagaplan.activities.services import WAIT_SECONDS, Services, retry_store
from sagaplan.messages import RunRef
from sagaplan.plan.check.secret_types import holds_secret
from sagaplan.plan.sealed import has_sealed
from sagaplan.secrets.vault import Vault
from sagaplan.store.secrets import vault_of
from sagaplan.tools.signature import Returns


async def vault_for(
    services: Services, run: RunRef, values: list[Any], *gives: Returns, timeout: float = WAIT_SECONDS
) -> Vault:
    """The run's vault. If the call has secrets in `values`, or `gives` any, a missing key is raised here."""
    vault = vault_of(services.settings, services.store, run.id)
    to_seal = any(holds_secret(one.secrets) for one in gives)
    if to_seal or has_sealed(values):
        await retry_store(lambda: asyncio.to_thread(vault.unlock, to_seal=to_seal), timeout)
    return vault
