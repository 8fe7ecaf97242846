"""The tools that the recorded runs use, besides those of the outside world.

None of them raises anything but `ToolError`, because a traceback would put this machine's paths in a history.
"""

from typing import Any

from sagaplan import Approval, Context, Toolbox, ToolError
from tests.support.world import World


def declare(tools: Toolbox, world: World) -> None:
    _declare_reads(tools)
    _declare_writes(tools, world)

    @tools.on("run_ended")
    def hear(event: Any) -> None:
        pass


def _declare_reads(tools: Toolbox) -> None:
    polls: list[str] = []

    @tools.read(inline=True)
    def page() -> str:
        """Return more than travels inline."""
        return "x" * 20_000

    @tools.read
    def pages() -> list[str]:
        """Return a list that is too large to travel inline, of items that are not."""
        return [letter * 9_000 for letter in "ab"]

    @tools.read
    def measure(text: str) -> int:
        """Count characters."""
        if not text:
            raise ToolError("There is no text.")
        return len(text)

    @tools.read(inline=True)
    def double(number: int) -> int:
        """Double a number that is not negative."""
        if number < 0:
            raise ToolError("The number is negative.")
        return 2 * number

    @tools.read(fallback="look")
    def glance() -> int:
        """Fail, so that the tool's own fallback is used."""
        raise ToolError("There is nothing to see.")

    @tools.read
    def poll(ctx: Context) -> int:
        """Count this run's polls."""
        polls.append(ctx.run_id)
        return polls.count(ctx.run_id)


def _declare_writes(tools: Toolbox, world: World) -> None:
    @tools.write(approval=Approval(expires=0.5))
    def lapse() -> None:
        """Wait for an approval that will not come."""

    @tools.write(approval=False, retry=1)
    def garble() -> int:
        """Leave the outcome unknown."""
        return "no number"

    @tools.write(approval=False)
    def post(ctx: Context, number: int) -> int:
        """Refuse numbers above two until the run is released. It cannot be undone."""
        if number > 2 and not world.is_released(ctx.run_id):
            raise ToolError("The post office is closed.")
        return number

    @tools.write(approval=False, queue=f"{tools.name}-unserved")
    def queue_up() -> None:
        """Wait on a queue that no worker serves."""

    @tools.write(approval=Approval(quorum=2, expires="1d"))
    def publish(text: str) -> str:
        """Publish a text, once two people have seen it and its preview."""
        return text

    @publish.prepare
    def preview(ctx: Context) -> str:
        return ctx.args["text"].upper()

    @publish.compensate
    def retract(result: str | None) -> None:
        pass
