import asyncio
import uuid

import pytest
from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

from sagaplan.testing import ScriptedModel
from tests.examples.reader import Reader


@pytest.fixture
def reader(settings, tmp_path, monkeypatch):
    """In an empty folder, with a Temporal namespace to itself, so that a page's fixed ids meet no others."""
    request = RegisterNamespaceRequest(
        namespace=f"reader-{uuid.uuid4().hex[:8]}",
        workflow_execution_retention_period=Duration(seconds=86400),
    )

    async def register():
        client = await Client.connect(settings.temporal_address)
        await client.workflow_service.register_namespace(request)

    asyncio.run(register())
    monkeypatch.setenv("TEMPORAL_NAMESPACE", request.namespace)
    (tmp_path / "desk").mkdir()
    return Reader(tmp_path / "desk")


@pytest.fixture
def model(reader):
    """A scripted model that the reader's commands use. Give it replies with `add`."""
    with ScriptedModel() as scripted:
        reader.env |= scripted.env
        yield scripted
