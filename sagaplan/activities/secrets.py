"""A call's secrets: opened on the way to its tool, and sealed again in what is kept of the call."""

import asyncio
from contextlib import suppress
from typing import Any

from sagaplan.activities.large_values import in_thread_if_large
from sagaplan.activities.services import WAIT_SECONDS, Services, retry_store
from sagaplan.messages import RunRef
from sagaplan.plan.check.secret_types import holds_secret
from sagaplan.plan.check.types import UNKNOWN, Type
from sagaplan.plan.sealed import has_sealed
from sagaplan.secrets.keys import SecretKeyError
from sagaplan.secrets.vault import Vault
from sagaplan.store.secrets import vault_of
from sagaplan.tools.signature import Returns


async def vault_for(
    services: Services,
    run: RunRef,
    values: list[Any],
    *gives: Returns,
    stores: Type = UNKNOWN,
    timeout: float = WAIT_SECONDS,
) -> Vault:
    """The run's vault. If the call has secrets in `values`, or `gives` any, a missing key is raised here.

    `stores` is the type of arguments that will be stored. Their secret defaults use a key if there is one.
    """
    vault = vault_of(services.settings, services.store, run.id)

    async def unlock(*, to_seal: bool) -> None:
        await retry_store(lambda: asyncio.to_thread(vault.unlock, to_seal=to_seal), timeout)

    to_seal = any(holds_secret(one.secrets) for one in gives)
    if to_seal or await in_thread_if_large(values, lambda: has_sealed(values)):
        await unlock(to_seal=to_seal)
    if holds_secret(stores) and not vault.can_seal:
        with suppress(SecretKeyError):
            await unlock(to_seal=True)
    return vault
