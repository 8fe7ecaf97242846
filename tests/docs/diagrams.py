"""The state diagrams of docs/architecture.md. To redraw them: python -m tests.docs.diagrams"""

import re
from collections import defaultdict
from pathlib import Path

from sagaplan.engine import machine
from sagaplan.engine.machine import NodeStatus, Trigger

PAGE = Path(__file__).parents[2] / "docs/architecture.md"

# Nearly every status has these, and drawing them would hide the rest. The page says so in words.
_LEFT_OUT = {Trigger.SKIP, Trigger.FAIL, Trigger.PAUSE, Trigger.FALL_BACK}
_DRAWN_IN_FULL = {NodeStatus.RUNNING, NodeStatus.PAUSED_UNKNOWN, NodeStatus.UNKNOWN}


def diagram(name):
    table = getattr(machine, name)
    arrows = defaultdict(list)
    for status, moves in table.items():
        for trigger, target in moves.items():
            if table is not machine.FORWARD or trigger not in _LEFT_OUT or status in _DRAWN_IN_FULL:
                arrows[status, target].append(trigger)
    lines = [f"    {start} --> {end}: {', '.join(triggers)}" for (start, end), triggers in arrows.items()]
    return "\n".join(
        ["stateDiagram-v2", f"    %% machine.{name}", f"    [*] --> {next(iter(table))}", *lines]
    )


def redrawn(text):
    return re.sub(
        r"stateDiagram-v2\n +%% machine\.(\w+)[^`]*(?=\n```)", lambda found: diagram(found[1]), text
    )


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
