"""Compose's commands as plain processes. It is slow, so run it by name: pytest tests/deploy/rehearsal.py"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2

from sagaplan.settings import Settings
from sagaplan.temporal.ports import free_port
from sagaplan.temporal.programs import temporal_program
from tests.deploy.composing import ROOT, services
from tests.telemetry.records import total

__all__ = ["services"]


class Rehearsal(ExitStack):
    """Runs services with only their addresses and paths changed."""

    def __init__(self, services, folder, database_url, temporal_address):
        super().__init__()
        self.services, self.folder = services, folder
        self.project = shutil.copytree(ROOT / "sagaplan/examples/incident", folder / "project")
        self.places = {
            services["api"]["environment"]["SAGAPLAN_DATABASE_URL"]: database_url,
            "temporal:7233": temporal_address,
            "/var/lib/sagaplan": str(folder),
            "/token/": f"{folder}/",
            "/deploy/first-token": f"{ROOT}/deploy/first-token",
            "/deploy/namespace": f"{ROOT}/deploy/temporal/namespace",
            "0.0.0.0": "127.0.0.1",
            "default": f"compose-{free_port()}",
        }
        (folder / "temporal").symlink_to(temporal_program(Settings.load()))

    def start(self, name, port=0, command=None):
        def moved(text):
            for old, new in ({"8000": str(port), "9464": str(port)} | self.places).items():
                if old in text:
                    return text.replace(old, new)
            return text

        service = self.services[name]
        command = command or [*(service.get("entrypoint") or ["sagaplan"]), *service["command"]]
        variables = {key: moved(value) for key, value in service["environment"].items()}
        path = os.pathsep.join([str(Path(sys.executable).parent), str(self.folder), os.defpath])
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                list(map(moved, command)),
                cwd=self.project,
                env=variables | {"PATH": path, "HOME": str(self.folder), "PYTHONPATH": str(ROOT)},
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def until_healthy(self, name, port, process):
        while self.start(name, port, self.services[name]["healthcheck"]["test"][1:]).wait():
            assert process.poll() is None, self.log(name)
            time.sleep(0.5)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()


def test_the_services_finish_the_demo_as_plain_processes(services, tmp_path, postgres, temporal_address):
    postgres.start()
    with Rehearsal(services, tmp_path, postgres.new_database(), temporal_address) as stack:
        for _ in ("first start", "next start"):
            jobs = {name: stack.start(name) for name in ("setup", "temporal-namespace")}
            for name, job in jobs.items():
                assert job.wait() == 0, stack.log(name)
        token = (tmp_path / "admin").read_text().strip()
        assert token not in stack.log("setup")
        assert (tmp_path / "admin").stat().st_mode & 0o077 == 0
        assert stack.log("setup").count("Read the first token") == 1

        names = ["api", *["worker"] * services["worker"]["deploy"]["replicas"]]
        running = [(name, port := free_port(), stack.start(name, port)) for name in names]
        for one in running:
            stack.until_healthy(*one)
        api, *workers = [f"http://127.0.0.1:{port}" for _, port, _ in running]
        http = stack.enter_context(httpx2.Client(base_url=api, trust_env=False, timeout=90))
        assert http.get("/v1/runs").status_code == 401
        http.headers["Authorization"] = f"Bearer {token}"

        run = f"/v1/runs/{http.post('/v1/runs', json={'goal': 'checkout is slow'}).json()['id']}"
        with http.stream("GET", f"{run}/events") as events:
            for line in events.iter_lines():
                if (
                    line.startswith("data:")
                    and (event := json.loads(line[5:])).get("type") == "approval_requested"
                ):
                    http.post(f"{run}/approve", json={"request": event["data"]["request"]}).raise_for_status()

        assert http.get(run).json()["status"] == "completed"
        for url in (api, *workers):
            assert total(http.get(f"{url}/metrics").content, "calls_total", tool="set_config") == 1
        for _, _, process in running:
            process.terminate()
        assert [process.wait() for _, _, process in running] == [0, 0, 0]
