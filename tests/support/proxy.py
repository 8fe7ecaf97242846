"""A TCP proxy on loopback whose connections can be made to hang. It needs no pytest."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from sqlalchemy import make_url

from sagaplan.temporal.ports import HOST

_LINGER_SECONDS = 60
"""How long a hung connection outlives its client. Without an end, they would use up the server's."""


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    hung: bool = False
    deaf: bool = False
    """The server's answers are dropped."""

    def cut(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """A hung connection takes bytes and passes none on, not even its end, so TCP notices nothing."""

    def __init__(self, database_url: str) -> None:
        behind = make_url(database_url)
        self._target = (HOST, behind.port)
        self._listener = socket.create_server((HOST, 0))
        self.url = behind.set(port=self._listener.getsockname()[1]).render_as_string(hide_password=False)
        self._links: set[_Link] = set()
        self._hang_new = False
        self._closed = threading.Event()
        self._deafen_at: bytes | None = None
        threading.Thread(target=self._accept, daemon=True).start()

    def hang(self, *, new: bool = False) -> None:
        """Hang the open connections for good, and with `new` also those that are made until `mend`."""
        self._hang_new = new
        for link in list(self._links):
            link.hung = True

    def mend(self) -> None:
        self._hang_new = False

    def lose_answer_to(self, request: bytes) -> None:
        """Pass on the next request with these bytes, and nothing that the server says to its sender."""
        self._deafen_at = request

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._closed.set()
        for link in list(self._links):
            link.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            link = _Link(client, socket.create_connection(self._target), hung=self._hang_new)
            self._links.add(link)
            for end in (link.client, link.server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_answers, args=[link], daemon=True).start()
            self._pass_requests(link)

    def _pass_requests(self, link: _Link) -> None:
        with suppress(OSError):
            while data := link.client.recv(65536):
                if self._deafen_at and self._deafen_at in data:
                    link.deaf, self._deafen_at = True, None
                if not link.hung:
                    link.server.sendall(data)
        if link.hung:
            self._closed.wait(_LINGER_SECONDS)
        link.cut()
        self._links.discard(link)

    def _pass_answers(self, link: _Link) -> None:
        with link.server, suppress(OSError):
            while data := link.server.recv(65536):
                if not (link.hung or link.deaf):
                    link.client.sendall(data)
        if not link.hung:
            link.cut()
