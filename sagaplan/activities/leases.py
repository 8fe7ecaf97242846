"""Showing other workers that this one's writes still run."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sagaplan.store import ledger
from sagaplan.store.core import Store, StoreUnavailable

log = logging.getLogger("sagaplan.worker")

BEAT_SECONDS = 1.0


class Leases:
    """It beats from a thread, through the store, so no blocked event loop or lost Temporal stops it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[str, tuple[str, float]] = {}
        self._lock = threading.Lock()
        self._beating = False

    def holds(self, holder: str) -> bool:
        return holder in self._held

    @contextmanager
    def holding(self, key: str, holder: str) -> Iterator[None]:
        with self._lock:
            self._held[holder] = (key, time.monotonic())
            if not self._beating:
                self._beating = True
                threading.Thread(target=self._beat, name="sagaplan-leases", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                del self._held[holder]

    def _beat(self) -> None:
        while True:
            time.sleep(BEAT_SECONDS)
            with self._lock:
                self._beating = bool(self._held)
                if not self._beating:
                    return
                young = time.monotonic() - BEAT_SECONDS / 2
                held = [(key, holder) for holder, (key, since) in self._held.items() if since < young]
            if held:
                self._renew(held)

    def _renew(self, held: list[tuple[str, str]]) -> None:
        try:
            self._store.now(lambda connection: ledger.beat(connection, held), write=True)
        except StoreUnavailable:
            pass
        except Exception:
            # Were this thread to end, every later write of this worker could be taken for dead.
            log.exception("The store refused to renew the claims of running writes.")
