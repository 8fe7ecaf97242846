"""Connecting to a server that sagaplan does not manage."""

import socket
from pathlib import Path

import pytest
from temporalio.contrib.pydantic import pydantic_data_converter

from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.temporal.connection import connect, is_running


async def test_an_address_is_used_and_no_server_is_started(settings: Settings, temporal_address: str) -> None:
    connection = await connect(settings)

    assert await connection.client.service_client.check_health()
    assert (connection.address, connection.namespace) == (temporal_address, "default")
    assert connection.client.data_converter.payload_converter_class is (
        pydantic_data_converter.payload_converter_class
    )
    assert not connection.embedded
    assert connection.link("run") is None
    assert is_running(settings)
    assert not settings.home.exists()


async def test_a_link_quotes_the_run_id(temporal_address: str) -> None:
    settings = Settings.load(temporal_address=temporal_address, temporal_ui_url="http://127.0.0.1:1/ui/")

    link = (await connect(settings)).link("a/b #é?")

    assert link == "http://127.0.0.1:1/ui/namespaces/default/workflows/a%2Fb%20%23%C3%A9%3F"


async def test_a_profile_gives_the_address_and_namespace(
    temporal_address: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    profiles = tmp_path / "temporal.toml"
    profiles.write_text(f'[profile.work]\naddress = "{temporal_address}"\nnamespace = "temporal-system"\n')
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(profiles))
    monkeypatch.setenv("TEMPORAL_PROFILE", "work")
    monkeypatch.setenv("TEMPORAL_ADDRESS", "")

    connection = await connect(Settings.load())

    assert (connection.address, connection.namespace) == (temporal_address, "temporal-system")


async def test_an_unreachable_address_is_named() -> None:
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"

        with pytest.raises(SetupError, match=f"{address}: Connection refused. .*TEMPORAL_ADDRESS") as caught:
            await connect(Settings.load(temporal_address=address))

    assert caught.value.code == "TEMPORAL_UNREACHABLE"


@pytest.mark.parametrize(
    ("variable", "value", "code"),
    [
        ("TEMPORAL_NAMESPACE", "absent", "TEMPORAL_SETTINGS"),
        ("TEMPORAL_PROFILE", "absent", "TEMPORAL_SETTINGS"),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "/absent/ca.pem", "TEMPORAL_SETTINGS"),
        ("TEMPORAL_TLS", "true", "TEMPORAL_UNREACHABLE"),
        ("TEMPORAL_ADDRESS", "127.0.0.1:port", "TEMPORAL_UNREACHABLE"),
    ],
)
@pytest.mark.usefixtures("settings")
async def test_a_wrong_setting_is_a_setup_error(
    monkeypatch: pytest.MonkeyPatch, variable: str, value: str, code: str
) -> None:
    monkeypatch.setenv(variable, value)

    with pytest.raises(SetupError) as caught:
        await connect(Settings.load())

    assert caught.value.code == code
