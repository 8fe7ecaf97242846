"""Brings a killed embedded server back for as long as a connection is open."""

import logging
import threading

from sagaplan.errors import SetupError
from sagaplan.temporal.ports import Claim
from sagaplan.temporal.server import EmbeddedServer, Running

logger = logging.getLogger("sagaplan.local")

_LOOK_SECONDS = 0.5
_LONGEST_PAUSE = 30.0


class Watchdog:
    def __init__(self, server: EmbeddedServer, running: Running) -> None:
        self.running = running
        self._server = server
        self._claim = Claim(running.port, server.home)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="sagaplan-watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Return once no revival is under way."""
        self._closed.set()
        self._thread.join()
        self._claim.release()

    def _watch(self) -> None:
        pause = _LOOK_SECONDS
        while not self._closed.wait(pause):
            try:
                self._look()
                pause = _LOOK_SECONDS
            except SetupError as error:
                if pause == _LOOK_SECONDS:
                    logger.warning("The embedded Temporal server is away, and is tried again. %s", error)
                pause = min(pause * 2, _LONGEST_PAUSE)

    def _look(self) -> None:
        if self.running.is_alive() or not (revived := self._server.revive(self.running)):
            return
        if revived.port != self.running.port:
            raise SetupError(f"It has moved to {revived.address}. Start this command again to follow it.")
        logger.info("The embedded Temporal server is back at %s.", revived.address)
        self.running = revived
