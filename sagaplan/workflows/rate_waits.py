"""Calls that wait on a timer for their tool's rate. Meanwhile the run's other calls have their places."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow

_LONG_SECONDS = 10.0


class RateWaits:
    def __init__(self, has_room: Callable[[int], bool]) -> None:
        """`has_room` says whether a call may go on, given how many of those in flight only wait."""
        self.pauses: dict[str, float] = {}
        """By call, for as long as its timer runs."""
        self.draining = False
        self._has_room = has_room
        self._waiting = 0

    @property
    def any_long(self) -> bool:
        """The run does not stand still for a long pause. If it must continue as new, the pause ends early."""
        return any(seconds > _LONG_SECONDS for seconds in self.pauses.values())

    async def wait(self, call: str, seconds: float) -> None:
        self.pauses[call] = seconds
        self._waiting += 1
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self.draining and seconds > _LONG_SECONDS,
                    timeout=seconds,
                    timeout_summary="Wait for the tool's rate",
                )
            del self.pauses[call]
            # Several may wake for one free place.
            while not self._has_room(self._waiting):
                await workflow.wait_condition(lambda: self._has_room(self._waiting))
        finally:
            self.pauses.pop(call, None)
            self._waiting -= 1
