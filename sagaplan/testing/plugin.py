"""The pytest fixtures. Pytest loads this file in every project, so slow imports are inside the fixtures."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from sagaplan.testing.bench import Bench


@pytest.fixture(scope="session")
def saga_temporal(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of a Temporal server for this test session. Override it to use your own."""
    from sagaplan.settings import Settings
    from sagaplan.temporal.server import EmbeddedServer

    server = EmbeddedServer(Settings.load(home=tmp_path_factory.mktemp("sagaplan")))
    try:
        yield server.ensure().address
    finally:
        server.stop()


@pytest.fixture
def saga(saga_temporal: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator["Bench"]:
    """Runs plans on real Temporal, with an empty store, a scripted model and injected failures."""
    from sagaplan.llm.settings import ModelSettings
    from sagaplan.settings import Settings
    from sagaplan.testing.bench import Bench
    from sagaplan.testing.model import ScriptedModel

    # A test must not reach a cluster, API key, store or paid model that is set in the developer's shell.
    model_variables = {f"SAGAPLAN_{name.upper()}" for name in ModelSettings.model_fields}
    for name in list(os.environ):
        if name.startswith("TEMPORAL_") or name in (*model_variables, "SAGAPLAN_DATABASE_URL"):
            monkeypatch.delenv(name)
    with ScriptedModel() as model:
        temporal_variables = {"TEMPORAL_ADDRESS": saga_temporal, "TEMPORAL_CONFIG_FILE": os.devnull}
        for name, value in (
            model.env | temporal_variables | {"SAGAPLAN_HOME": str(tmp_path / ".sagaplan")}
        ).items():
            monkeypatch.setenv(name, value)
        yield Bench(Settings.load(), model)
