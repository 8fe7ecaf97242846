"""Restarts the embedded server if it dies while a connection is open.

It uses the same port, and keeps trying while another program has that port. After `sagaplan down` it waits
for a command to start the server.
"""

import logging
import threading

from sagaplan.errors import SetupError
from sagaplan.temporal.ports import Claim
from sagaplan.temporal.server import EmbeddedServer, ServerProcess

logger = logging.getLogger("sagaplan.local")

_CHECK_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0


class Watchdog:
    def __init__(self, server: EmbeddedServer, running: ServerProcess) -> None:
        self.running = running
        self._server = server
        self._claim = Claim(running.port, server.home)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="sagaplan-watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop watching, and wait for any restart that is in progress."""
        self._closed.set()
        self._thread.join()
        self._claim.release()

    def _watch(self) -> None:
        delay = _CHECK_SECONDS
        while not self._closed.wait(delay):
            try:
                self._check()
                delay = _CHECK_SECONDS
            except SetupError as error:
                if delay == _CHECK_SECONDS:
                    logger.warning(
                        "The embedded Temporal server is down, and sagaplan keeps trying to restart it. %s",
                        error,
                    )
                delay = min(delay * 2, _MAX_BACKOFF_SECONDS)

    def _check(self) -> None:
        if self.running.is_alive() or not (restarted := self._server.restart(self.running)):
            return
        if restarted.port != self.running.port:
            raise SetupError(f"It has moved to {restarted.address}. Start this command again to follow it.")
        logger.info("The embedded Temporal server is back at %s.", restarted.address)
        self.running = restarted
