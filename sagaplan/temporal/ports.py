"""Choosing loopback ports.

A Temporal client reconnects to whatever listens at its address. So an open connection claims its
port for its home: while the server is away no other home takes the port, and its own home does.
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
# Below the range from which systems number outgoing connections, so that none borrows a dead server's port.
_SPARE = range(20000, 32000)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        if os.name == "posix":
            # As the server does: the lingering connections of a killed server do not count.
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
    spare = random.SystemRandom().sample(_SPARE, 200)
    for port in [preferred, *spare] if preferred else spare:
        if port not in claimed and is_free(port):
            return port
    raise OSError(f"no port on {HOST} can be opened")


class Claim:
    """Lasts until it is released or its process ends. Without a writable cache it does nothing."""

    def __init__(self, port: int, home: Path) -> None:
        self._file = cache_folder() / "ports" / f"{port}-{os.getpid()}-{uuid.uuid4().hex}"
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_bytes(os.fsencode(home))

    def release(self) -> None:
        with suppress(OSError):
            self._file.unlink()


def claims() -> dict[int, Path]:
    """Return the home of each claimed port."""
    homes = {}
    for file in (cache_folder() / "ports").glob("*-*-*"):
        with suppress(OSError, ValueError):
            port, pid, _ = file.name.split("-")
            if psutil.pid_exists(int(pid)):
                homes[int(port)] = Path(os.fsdecode(file.read_bytes()))
            else:
                file.unlink()
    return homes
