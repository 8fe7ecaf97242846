"""Real servers on loopback that can be stopped, killed and started again. They need no pytest."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

import psycopg
from sqlalchemy import make_url

from sagaplan.settings import Settings
from sagaplan.temporal.ports import HOST, Claim, free_port
from sagaplan.temporal.programs import program
from sagaplan.temporal.server import EmbeddedServer, ServerProcess


class TemporalServer:
    """The tuned embedded server, seen from outside: it keeps its address, and only `start` revives it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="sagaplan-temporal-"))
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self._server = EmbeddedServer(Settings.load(home=self.folder))
        self._claim = Claim(self.port, self.folder)
        self._running: ServerProcess | None = None

    @property
    def pid(self) -> int:
        assert self._running, "The server was never started."
        return self._running.process.pid

    @property
    def ui_url(self) -> str:
        assert self._running, "The server was never started."
        return self._running.ui_url

    def start(self) -> None:
        """Return once the server answers. Does nothing when it is up."""
        revived = self._running and self._server.restart(self._running)
        self._running = revived or self._server.ensure(self.port, free_port())

    def kill(self) -> None:
        """As `kill -9`. Returns once the process is gone."""
        if running := self._server.find():
            running.process.kill()
            while running.is_alive():
                time.sleep(0.01)

    def stop(self) -> None:
        self._server.stop()

    def close(self) -> None:
        self.kill()
        self._claim.release()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PostgresServer:
    """`durable=False` turns fsync off: a restart still loses nothing, but timings are not a real server's."""

    def __init__(self, *, durable: bool = True) -> None:
        self._owner = _unprivileged_user()
        self._programs = _postgres_programs(shared=self._owner is not None)
        self._durable = durable
        self.folder = Path(tempfile.mkdtemp(prefix="sagaplan-postgres-"))
        self.port = free_port()
        self._claim = Claim(self.port, self.folder)
        self._data = self.folder / "data"
        if self._owner:
            os.chown(self.folder, self._owner.pw_uid, self._owner.pw_gid)

    def start(self) -> None:
        """Return once the server answers. Does nothing when it is up."""
        if self._is_up():
            return
        if not self._data.exists():
            self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
            with (self._data / "postgresql.conf").open("a") as config:
                config.write(
                    f"listen_addresses = '{HOST}'\nport = {self.port}\nunix_socket_directories = ''\n"
                    f"max_connections = 300\nfsync = {'on' if self._durable else 'off'}\n"
                )
        self._run("pg_ctl", "start", "--wait", "--log", str(self.folder / "postgres.log"))

    def stop(self) -> None:
        """Drop every connection and stop."""
        self._halt("fast")

    def kill(self) -> None:
        """Stop as in a crash: the next start recovers from the log."""
        self._halt("immediate")

    def new_database(self) -> str:
        """Return the URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        server = f"postgresql://postgres@{HOST}:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}".replace("postgresql:", "postgresql+psycopg:")

    def close(self) -> None:
        self.kill()
        self._claim.release()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_up(self) -> bool:
        return self._run("pg_ctl", "status", check=False)

    def _halt(self, mode: str) -> None:
        if self._is_up():
            self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def _run(self, name: str, *arguments: str, check: bool = True) -> bool:
        done = subprocess.run(
            [self._programs / name, *arguments, "-D", self._data],
            cwd=self.folder,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            user=self._owner and self._owner.pw_uid,
            group=self._owner and self._owner.pw_gid,
            extra_groups=self._owner and [],
        )
        if check and done.returncode:
            log = self.folder / "postgres.log"
            raise RuntimeError(f"{name} failed: {done.stderr}{log.read_text() if log.exists() else ''}")
        return done.returncode == 0


class PgBouncer:
    """In transaction mode, with so few sessions that its clients keep getting each other's."""

    def __init__(self, postgres: PostgresServer, *, sessions: int = 2) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="sagaplan-pgbouncer-"))
        self.port = free_port()
        self._claim = Claim(self.port, self.folder)
        self._process: subprocess.Popen[bytes] | None = None
        self.folder.chmod(0o755)
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {sessions}\n"
            "max_client_conn = 500\nserver_round_robin = 1\nserver_login_retry = 1\n"
            "log_connections = 0\nlog_disconnections = 0\n"
        )

    def before(self, database_url: str) -> str:
        """The URL that reaches this database through the pooler."""
        return make_url(database_url).set(port=self.port).render_as_string(hide_password=False)

    def __enter__(self) -> Self:
        owner, log = _unprivileged_user(), self.folder / "pgbouncer.log"
        found = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [found or _fetched("pgbouncer", "pgbouncer", shared=bool(owner)), "pgbouncer.ini"],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                user=owner and owner.pw_uid,
                group=owner and owner.pw_gid,
                extra_groups=owner and [],
            )
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection((HOST, self.port)):
                return self
            time.sleep(0.02)
        said = log.read_text()
        self.__exit__()
        raise RuntimeError(f"PgBouncer did not start: {said}")

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._claim.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def _unprivileged_user() -> pwd.struct_passwd | None:
    """Whom to run a server as, if not oneself. PostgreSQL and PgBouncer refuse to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def _fetched(package: str, name: str, *, shared: bool) -> Path:
    return program(package, name, cache=Path("/var/cache/sagaplan") if shared else None)


def _postgres_programs(*, shared: bool) -> Path:
    """Return the folder of PostgreSQL's server programs; if `shared`, one that any user can reach."""
    usual = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
    places = [*os.get_exec_path(), *(path for glob in usual for path in sorted(Path("/").glob(glob))[::-1])]
    for place in places:
        # Client-only packages have `initdb` or `pg_ctl` without the server.
        if found := shutil.which("postgres", path=place):
            folder = Path(found).resolve().parent
            if not shared or all(each.stat().st_mode & 0o001 for each in (folder, *folder.parents)):
                return folder
    return _fetched("postgresql", "postgres", shared=shared).parent
