import json
import re

import yaml

from sagaplan.temporal import server
from tests.deploy.composing import ROOT, compose, services, services_of

__all__ = ["services"]


def test_ports_are_on_loopback_tags_are_pinned_and_what_lasts_has_a_health_check(services):
    ports = {(name, port["host_ip"]) for name, one in services.items() for port in one.get("ports", ())}
    assert ports == {(name, "127.0.0.1") for name in ("api", "temporal", "temporal-ui")}
    assert all("." in one["image"].partition(":")[2] for one in services.values() if "build" not in one)
    lasting = {name for name, one in services.items() if one.get("restart") == "unless-stopped"}
    assert lasting == {"api", "worker", "postgres", "temporal", "temporal-ui"}
    assert all(services[name]["healthcheck"]["test"] for name in lasting)
    assert "token" not in [volume["source"] for volume in services["worker"]["volumes"]]


def test_the_api_and_the_workers_have_a_name_for_the_host(services):
    for name in ("api", "worker"):
        # Versions of Compose differ in the sign between a name and its address.
        assert re.search(r"host\.docker\.internal\W+host-gateway", str(services[name]["extra_hosts"]))


def test_there_is_no_default_password(tmp_path):
    done = compose(tmp_path, "")

    assert done.returncode
    assert "echo POSTGRES_PASSWORD=" in done.stderr


def test_an_outside_temporal_and_a_project_of_ones_own_are_set_in_dotenv(tmp_path):
    dotenv = (
        "POSTGRES_PASSWORD=x\nTEMPORAL_ADDRESS=acme.test:7233\nTEMPORAL_API_KEY=k\nSAGAPLAN_PROJECT=./mine\n"
    )

    found = services_of(compose(tmp_path, dotenv, "deploy/outside-temporal.yml"))

    assert found.keys() == {"postgres", "setup", "api", "worker"}
    for one in (found["api"], found["worker"]):
        assert (
            one["environment"].items()
            >= {"TEMPORAL_ADDRESS": "acme.test:7233", "TEMPORAL_API_KEY": "k"}.items()
        )
        assert one["volumes"][0]["source"] == str(tmp_path / "mine")


def test_the_cluster_is_tuned_as_the_embedded_server_is():
    tuning = yaml.safe_load((ROOT / "deploy/temporal/tuning.yaml").read_text())

    assert {f"{name}={json.dumps(one['value'])}" for name, (one,) in tuning.items()} == set(server._TUNING)
