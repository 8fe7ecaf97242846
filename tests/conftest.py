"""A clean environment for every test, and real servers for those that ask."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import hypothesis
import pytest

from sagaplan.settings import Settings
from sagaplan.temporal.server import EmbeddedServer
from tests.support.servers import PostgresServer, TemporalServer

pytest_plugins = ["tests.support.fixtures"]

hypothesis.settings.register_profile(
    "sagaplan",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("sagaplan")


def pytest_collection_finish() -> None:
    # Collecting garbage among all these modules and tests takes so long that Temporal suspects a deadlock.
    gc.freeze()


def _scrub(patch: pytest.MonkeyPatch, home: Path) -> None:
    for name in list(os.environ):
        if (
            name.startswith(("OPENAI_", "TEMPORAL_", "SAGAPLAN_", "OTEL_"))
            and name != "SAGAPLAN_TEMPORAL_BIN"
        ):
            patch.delenv(name)
    # A real key makes OpenAI the default server. This one does not, and no .env file can replace it.
    patch.setenv("OPENAI_API_KEY", "none")
    patch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    patch.setenv("SAGAPLAN_HOME", str(home))


@pytest.fixture(scope="session", autouse=True)
def _clean_session(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Fixtures of a wider scope are made before `_clean_environment`."""
    home = tmp_path_factory.getbasetemp() / "session-home"
    with pytest.MonkeyPatch.context() as patch:
        _scrub(patch, home)
        yield
        EmbeddedServer(Settings(home=home)).stop()


@pytest.fixture(autouse=True)
def _clean_environment(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    home = tmp_path / ".sagaplan"
    _scrub(monkeypatch, home)
    server = EmbeddedServer(Settings(home=home))
    yield
    if server.log.exists():
        server.stop()


@pytest.fixture(autouse=True)
def _clean_interpreter(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """A command that a test runs in this process imports the user's tools and sets the level of logging."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before, level = set(sys.modules), logging.root.level
    yield
    logging.root.setLevel(level)
    for name in sys.modules.keys() - before:
        file = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        if file.startswith((str(tmp_path), str(Path(__file__).parent))) and not name.startswith("tests."):
            del sys.modules[name]


@pytest.fixture(scope="session")
def temporal_server() -> Iterator[TemporalServer]:
    """Shared by the whole process. A test that kills Temporal makes a `TemporalServer` of its own."""
    with TemporalServer() as server:
        yield server


@pytest.fixture(scope="session")
def temporal_address(temporal_server: TemporalServer) -> str:
    return temporal_server.address


@pytest.fixture(scope="session")
def postgres() -> Iterator[PostgresServer]:
    with PostgresServer(durable=False) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.db'}"
    server: PostgresServer = request.getfixturevalue("postgres")
    server.start()
    return server.new_database()


@pytest.fixture
def settings(temporal_address: str, monkeypatch: pytest.MonkeyPatch) -> Settings:
    """The session's Temporal and a fresh SQLite home. Subprocesses see the same."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    return Settings.load()
