"""The embedded Temporal server of one home folder.

The server is found through the process table: it is the `start-dev` process whose working directory is the
home folder. A stale file therefore cannot mislead us, and no other process is mistaken for the server.
`temporal.json` records only that a server became ready and has not been stopped on purpose.
"""

import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from sagaplan.errors import SetupError
from sagaplan.settings import Settings
from sagaplan.temporal.ports import HOST, claims, free_port, is_free
from sagaplan.temporal.programs import temporal_program

NAMESPACE = "default"

_PORT, _UI_PORT = 7233, 8233
_DATABASE = "temporal.db"
_RETENTION = "720h"
_START_SECONDS = 60
_STOP_SECONDS = 3
_LAUNCH_ATTEMPTS = 3
_MAX_LOG_BYTES = 5 * 2**20
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")
_TUNING = (
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=10000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "frontend.enableCancelWorkerPollsOnShutdown=true",
    'history.workflowTaskRetryMaxInterval="20s"',
    "frontend.enableServerVersionCheck=false",
)
# Only newer programs have a news feed in the UI, and older ones refuse the option.
_DISABLE_NEWS_FLAG = "--ui-disable-news-fetch"


class StartFailed(SetupError):
    code = "TEMPORAL_START"


@dataclass(frozen=True)
class ServerProcess:
    process: psutil.Process
    port: int
    ui_port: int

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def ui_url(self) -> str:
        return f"http://{HOST}:{self.ui_port}"

    def is_alive(self) -> bool:
        try:
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


class EmbeddedServer:
    """Finds, starts and stops the server.

    Its methods block, and are safe to call from several threads and processes at once.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.home = settings.home.expanduser().resolve()
        self.log = self.home / "temporal.log"
        self._state_file = self.home / "temporal.json"
        self._first_start_marker = self.home / "temporal.new"

    def find(self) -> ServerProcess | None:
        """Return the server's process, whether or not it is ready."""
        found = [running for process in psutil.process_iter() if (running := self._match_process(process))]
        # A launcher script has the same arguments as the server that it starts.
        launchers = set()
        for running in found:
            with suppress(psutil.Error):
                launchers.add(running.process.ppid())
        return next((running for running in found if running.process.pid not in launchers), None)

    def ensure(self, port: int | None = None, ui_port: int | None = None) -> ServerProcess:
        """Return the server once it is ready. If it is not running, start it on `port` or on a free port."""
        self._settings.make_home()
        with self._lock():
            return self._ensure(port, ui_port or _UI_PORT)

    def restart(self, last: ServerProcess) -> ServerProcess | None:
        """Start the server again at its last address, unless it was stopped on purpose."""
        if not self._state_file.exists():
            return None
        with self._lock():
            return self._ensure(last.port, last.ui_port) if self._state_file.exists() else None

    def stop(self) -> bool:
        """Stop the server and keep its data. Return whether it was running."""
        if not self.home.is_dir():
            return _terminate(self.find())
        with self._lock():
            self._state_file.unlink(missing_ok=True)
            return _terminate(self.find())

    @contextmanager
    def _lock(self) -> Iterator[None]:
        try:
            with FileLock(self.home / "temporal.lock"):
                yield
        except OSError as error:
            raise StartFailed(
                f"Cannot manage the embedded Temporal server in {self.home}: {error}. "
                "Set SAGAPLAN_HOME to a folder of your own, or TEMPORAL_ADDRESS to a running server."
            ) from None

    def _match_process(self, process: psutil.Process) -> ServerProcess | None:
        with suppress(psutil.Error, OSError, ValueError, IndexError):
            arguments = process.cmdline()
            if "start-dev" in arguments and _DATABASE in arguments and Path(process.cwd()) == self.home:
                port, ui_port = (
                    int(arguments[arguments.index(option) + 1]) for option in ("--port", "--ui-port")
                )
                return ServerProcess(process, port, ui_port)
        return None

    def _ensure(self, port: int | None, ui_port: int) -> ServerProcess:
        if running := self.find():
            # If the database file is missing, the home folder was deleted while the server was running.
            if (self.home / _DATABASE).exists() and (self._is_ready(running) or self._make_ready(running)):
                return running
            _terminate(running)
        command = self._command()
        for attempt in range(_LAUNCH_ATTEMPTS):
            # Another process may take any of the server's ports after we choose it and before it is bound.
            chosen = self._choose_port(port, prefer_default=attempt == 0)
            self._discard_unfinished_database()
            running = self._launch(command, chosen, free_port(ui_port if attempt == 0 else None))
            if running and self._make_ready(running):
                return running
        last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2][:400]
        raise StartFailed(
            f"The embedded Temporal server stopped as it started, saying: {last_line or 'nothing'}\n"
            f"Its log is {self.log}. If {self.home / _DATABASE} is damaged, move it away; "
            "open runs are lost with it."
        )

    def _discard_unfinished_database(self) -> None:
        """Delete the database if the server's first start did not finish.

        A server that is killed during its first start leaves a partial schema, which it never completes.
        """
        if not (self.home / _DATABASE).exists():
            self._first_start_marker.touch()
        elif self._first_start_marker.exists():
            for suffix in ("", "-wal", "-shm", "-journal"):
                (self.home / f"{_DATABASE}{suffix}").unlink(missing_ok=True)

    def _choose_port(self, required: int | None, *, prefer_default: bool) -> int:
        preferred = required or next((port for port, home in claims().items() if home == self.home), None)
        if preferred is not None:
            # A killed process keeps its sockets for a moment.
            if any(is_free(preferred) for _ in _polling(2)):
                return preferred
            if required:
                raise StartFailed(f"Another program has taken port {required} from the embedded server.")
        return free_port(_PORT if prefer_default else None)

    def _command(self) -> list[str]:
        program = temporal_program(self._settings)
        command = [str(program), "server", "start-dev"]
        usage = ""
        with suppress(OSError, subprocess.TimeoutExpired):
            usage = _run([*command, "--help"]).stdout
        if "--db-filename" not in usage:
            raise SetupError(
                f"{program} is not a working Temporal CLI: it does not know `server start-dev`. "
                "Remove it, or set SAGAPLAN_TEMPORAL_BIN to one that does.",
                code="TEMPORAL_PROGRAM",
            )
        # The file's name is relative because the server puts it into a URL unquoted.
        command += ["--ip", HOST, "--db-filename", _DATABASE, "--log-level", "warn"]
        command += [argument for pragma in _PRAGMAS for argument in ("--sqlite-pragma", pragma)]
        command += [argument for value in _TUNING for argument in ("--dynamic-config-value", value)]
        return [*command, _DISABLE_NEWS_FLAG] if _DISABLE_NEWS_FLAG in usage else command

    def _launch(self, command: list[str], port: int, ui_port: int) -> ServerProcess | None:
        if self.log.exists() and self.log.stat().st_size > _MAX_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".log.1"))
        with open(os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as log:
            child = subprocess.Popen(
                [*command, "--port", str(port), "--ui-port", str(ui_port)],
                cwd=self.home,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )
        threading.Thread(target=child.wait, name="sagaplan-reaper", daemon=True).start()
        try:
            return ServerProcess(psutil.Process(child.pid), port, ui_port)
        except psutil.NoSuchProcess:
            return None

    def _is_ready(self, running: ServerProcess) -> bool:
        try:
            return self._state_file.read_bytes() == _state_json(running)
        except FileNotFoundError:
            return False

    def _make_ready(self, running: ServerProcess) -> bool:
        """Wait until the server answers, and extend its retention. Return False if it exits first."""
        for _ in _polling(_START_SECONDS):
            if not running.is_alive():
                return False
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                if (listener := _listening_process(running)) and _set_retention(
                    listener.exe(), running.address
                ):
                    self._first_start_marker.unlink(missing_ok=True)
                    self._state_file.write_bytes(
                        _state_json(ServerProcess(listener, running.port, running.ui_port))
                    )
                    return True
        _terminate(running)
        raise StartFailed(
            f"The embedded Temporal server did not answer in {_START_SECONDS} s. "
            f"Read {self.log}, then try again."
        )


def _state_json(running: ServerProcess) -> bytes:
    return json.dumps({"pid": running.process.pid, "address": running.address, "ui": running.ui_url}).encode()


def _listening_process(running: ServerProcess) -> psutil.Process | None:
    """Return the process once it listens on both ports.

    A reply on the port is not enough, because it may come from the server of another home folder.
    """
    for process in (running.process, *running.process.children(recursive=True)):
        ports = {sock.laddr.port for sock in process.net_connections() if sock.status == psutil.CONN_LISTEN}
        if {running.port, running.ui_port} <= ports:
            return process
    return None


def _set_retention(program: str, address: str) -> bool:
    update = ["operator", "namespace", "update", "--namespace", NAMESPACE, "--retention", _RETENTION]
    return _run([program, *update, "--address", address]).returncode == 0


def _terminate(running: ServerProcess | None) -> bool:
    if running is None:
        return False
    with suppress(psutil.NoSuchProcess):
        # A graceful stop waits for the workers' long polls, so the server is killed if that takes too long.
        # The database survives a kill.
        for send in (running.process.terminate, running.process.kill):
            send()
            if any(not running.is_alive() for _ in _polling(_STOP_SECONDS)):
                break
    return True


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=30,
    )


def _environment() -> dict[str, str]:
    """Return this process's environment without the settings for an external cluster or collector."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("TEMPORAL_", "OTEL_"))}
    return kept | {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "TEMPORAL_CONFIG_FILE": os.devnull}


def _polling(seconds: float) -> Iterator[None]:
    """Yield at short intervals until `seconds` have passed."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
