"""Chooses loopback ports for the embedded server.

A Temporal client reconnects to whatever listens at its address. For that reason an open connection claims its
port for its home folder. While the server is down, the servers of other home folders avoid the port, and the
server of this one restarts on it.
"""

import os
import random
import socket
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from sagaplan.temporal.programs import cache_folder

HOST = "127.0.0.1"
# These are below the ephemeral port range, so an outgoing connection never takes a stopped server's port.
_PORT_RANGE = range(20000, 32000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        if os.name == "posix":
            # The server sets this option too, so the lingering connections of a killed server do not make the
            # port count as in use.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
            probe.listen()
        except OSError:
            return False
    return True


def free_port(preferred: int | None = None) -> int:
    """Return a port that is neither in use nor claimed."""
    claimed = claims()
    candidates = random.SystemRandom().sample(_PORT_RANGE, 200)
    for port in [preferred, *candidates] if preferred else candidates:
        if port not in claimed and is_free(port):
            return port
    raise OSError(f"no port on {HOST} can be opened")


class Claim:
    """Reserves a port for a home folder until it is released or its process ends.

    It does nothing if the cache folder is not writable.
    """

    def __init__(self, port: int, home: Path) -> None:
        self._file = cache_folder() / "ports" / f"{port}-{os.getpid()}-{uuid.uuid4().hex}"
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_bytes(os.fsencode(home))

    def release(self) -> None:
        with suppress(OSError):
            self._file.unlink()


def claims() -> dict[int, Path]:
    """Return the home folder of each claimed port, and delete the claims of processes that have ended."""
    homes = {}
    for file in (cache_folder() / "ports").glob("*-*-*"):
        with suppress(OSError, ValueError):
            port, pid, _ = file.name.split("-")
            if psutil.pid_exists(int(pid)):
                homes[int(port)] = Path(os.fsdecode(file.read_bytes()))
            else:
                file.unlink()
    return homes
