"""Connects to the Temporal cluster that the settings name, or to the embedded server if they name none."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfigProfile, ClientConnectConfig
from temporalio.service import RPCError, RPCStatusCode

from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.temporal.converter import CONVERTER
from sagaplan.temporal.runtime import shared_runtime
from sagaplan.temporal.server import NAMESPACE, EmbeddedServer
from sagaplan.temporal.watchdog import Watchdog

_CONNECT_SECONDS = 10
_WORKER_CLIENTS: dict[tuple[str, str, str], Client] = {}


class Unreachable(SetupError):
    code = "TEMPORAL_UNREACHABLE"


class Connection:
    def __init__(
        self, client: Client, *, ui_url: str | None = None, watchdog: Watchdog | None = None
    ) -> None:
        self.client = client
        self.address = client.service_client.config.target_host
        self.namespace = client.namespace
        self.embedded = watchdog is not None
        self._ui_url = ui_url
        self._watchdog = watchdog

    def link(self, run_id: str) -> str | None:
        """Return the URL of the run in the Temporal UI, or None if the UI's address is not known."""
        base = self._watchdog.running.ui_url if self._watchdog else self._ui_url
        if not base:
            return None
        namespace, workflow = quote(self.namespace, safe=""), quote(run_id, safe="")
        return f"{base.rstrip('/')}/namespaces/{namespace}/workflows/{workflow}"

    @contextmanager
    def serving(self, queue: str) -> Iterator[None]:
        """Record that a worker in this process polls the queue through this connection."""
        _WORKER_CLIENTS[key := (self.address, self.namespace, queue)] = self.client
        try:
            yield
        finally:
            if _WORKER_CLIENTS.get(key) is self.client:
                del _WORKER_CLIENTS[key]

    def starter_for(self, queue: str) -> Client:
        """Return the client to start a workflow with, preferring that of a worker in this process.

        When a workflow is started through a worker's own client, Temporal returns the first workflow task to
        that worker in its reply.
        """
        return _WORKER_CLIENTS.get((self.address, self.namespace, queue), self.client)

    async def close(self) -> None:
        """Stop the watchdog that restarts the embedded server. The server itself keeps running."""
        if self._watchdog:
            await asyncio.to_thread(self._watchdog.close)


async def connect(settings: Settings) -> Connection:
    if config := _external_config(settings):
        return Connection(await _connect_external(config), ui_url=settings.temporal_ui_url)
    server = EmbeddedServer(settings)
    try:
        return await _connect_embedded(server)
    except Unreachable:
        # A server that was killed a moment ago may still have looked alive.
        return await _connect_embedded(server)


def is_running(settings: Settings) -> bool:
    """Return whether `connect` would find a server without starting one.

    An external server is assumed to be running, and is not contacted.
    """
    return _external_config(settings) is not None or EmbeddedServer(settings).find() is not None


def _external_config(settings: Settings) -> ClientConnectConfig | None:
    """Return the connection settings of an external server, or None if no address is configured."""
    variables = {name: value for name, value in os.environ.items() if value}
    if settings.temporal_address:
        variables["TEMPORAL_ADDRESS"] = settings.temporal_address
    try:
        profile = ClientConfigProfile.load(override_env_vars=variables)
        return profile.to_client_connect_config() if profile.address else None
    except (RuntimeError, OSError, ValueError) as error:
        raise SetupError(
            f"Temporal's settings cannot be read: {error}. Correct the TEMPORAL_* variables or the profile.",
            code="TEMPORAL_SETTINGS",
        ) from None


async def _connect_embedded(server: EmbeddedServer) -> Connection:
    running = await asyncio.to_thread(server.ensure)
    advice = f"It is the embedded server: read {server.log}, run `sagaplan down` and try again."
    client = await _open_client({"target_host": running.address, "namespace": NAMESPACE}, advice)
    return Connection(client, watchdog=Watchdog(server, running))


async def _connect_external(config: ClientConnectConfig) -> Client:
    advice = (
        "Start it, correct TEMPORAL_ADDRESS (or the Temporal profile) and its TLS and key settings, "
        "or unset it to use the embedded server."
    )
    client = await _open_client(config, advice)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
    except (RPCError, TimeoutError) as error:
        # Other errors are ignored, because an API key may be allowed to run workflows but not to describe the
        # namespace.
        if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
            raise SetupError(
                f"Temporal at {config['target_host']} has no namespace {client.namespace!r}. "
                "Create it, or set TEMPORAL_NAMESPACE to one that exists.",
                code="TEMPORAL_SETTINGS",
            ) from None
    return client


async def _open_client(config: ClientConnectConfig, advice: str) -> Client:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**config, data_converter=CONVERTER, runtime=shared_runtime())
    except TimeoutError:
        reason = f"no answer in {_CONNECT_SECONDS} s"
    except (RuntimeError, ValueError) as error:
        reason = _root_cause(str(error))
    raise Unreachable(f"Cannot reach Temporal at {config['target_host']}: {reason}. {advice}")


def _root_cause(text: str) -> str:
    """Extract the cause from the SDK's message, a dump of nested Rust errors with the innermost last."""
    return text.split('"')[-2] if text.count('"') >= 2 else text.removeprefix("Failed client connect: ")
