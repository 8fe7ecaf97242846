"""A connection to Temporal: the cluster that the settings name, or else the embedded server."""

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
_SERVING: dict[tuple[str, str, str], Client] = {}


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
        """Return the run's page in the Temporal UI, where the UI's address is known."""
        base = self._watchdog.running.ui_url if self._watchdog else self._ui_url
        if not base:
            return None
        namespace, workflow = quote(self.namespace, safe=""), quote(run_id, safe="")
        return f"{base.rstrip('/')}/namespaces/{namespace}/workflows/{workflow}"

    @contextmanager
    def serving(self, queue: str) -> Iterator[None]:
        """Say that a worker of this process works a queue through this connection."""
        _SERVING[key := (self.address, self.namespace, queue)] = self.client
        try:
            yield
        finally:
            if _SERVING.get(key) is self.client:
                del _SERVING[key]

    def starter_for(self, queue: str) -> Client:
        """A start through a worker's own client hands that worker the first task in the reply."""
        return _SERVING.get((self.address, self.namespace, queue), self.client)

    async def close(self) -> None:
        """Stop reviving the embedded server. It stays up."""
        if self._watchdog:
            await asyncio.to_thread(self._watchdog.close)


async def connect(settings: Settings) -> Connection:
    if config := _outside(settings):
        return Connection(await _connect_outside(config), ui_url=settings.temporal_ui_url)
    server = EmbeddedServer(settings)
    try:
        return await _connect_embedded(server)
    except Unreachable:
        # A server that was killed a moment ago may still have looked alive.
        return await _connect_embedded(server)


def is_running(settings: Settings) -> bool:
    """Return whether `connect` would find a server without starting one. An outside one is not probed."""
    return _outside(settings) is not None or EmbeddedServer(settings).find() is not None


def _outside(settings: Settings) -> ClientConnectConfig | None:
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
    client = await _open({"target_host": running.address, "namespace": NAMESPACE}, advice)
    return Connection(client, watchdog=Watchdog(server, running))


async def _connect_outside(config: ClientConnectConfig) -> Client:
    advice = (
        "Start it, correct TEMPORAL_ADDRESS (or the Temporal profile) and its TLS and key settings, "
        "or unset it to use the embedded server."
    )
    client = await _open(config, advice)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
    except (RPCError, TimeoutError) as error:
        # Any other refusal proves nothing: a key may be allowed to run workflows and no more.
        if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
            raise SetupError(
                f"Temporal at {config['target_host']} has no namespace {client.namespace!r}. "
                "Create it, or set TEMPORAL_NAMESPACE to one that exists.",
                code="TEMPORAL_SETTINGS",
            ) from None
    return client


async def _open(config: ClientConnectConfig, advice: str) -> Client:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**config, data_converter=CONVERTER, runtime=shared_runtime())
    except TimeoutError:
        fault = f"no answer in {_CONNECT_SECONDS} s"
    except (RuntimeError, ValueError) as error:
        fault = _cause(str(error))
    raise Unreachable(f"Cannot reach Temporal at {config['target_host']}: {fault}. {advice}")


def _cause(text: str) -> str:
    """The SDK's message is a dump of nested Rust errors, with the innermost last."""
    return text.split('"')[-2] if text.count('"') >= 2 else text.removeprefix("Failed client connect: ")
