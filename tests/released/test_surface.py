"""Today's public surface contains that of each release. `surface/facts.py` gives the rule."""

from pathlib import Path

import pytest

from tests.released.surface import facts
from tests.released.surface.record import PARTS


@pytest.mark.parametrize("part", PARTS)
def test_the_released_surface_is_still_there(part, settings, tmp_path):
    pins = sorted(Path(__file__).parent.glob(f"format*/surface/{part}.txt"))
    today = list(PARTS[part](tmp_path))

    broken = [
        f"{pin.parents[1].name}: {line}"
        for pin in pins
        for line in facts.breaks(facts.from_text(pin.read_text(encoding="utf-8")), today)
    ]

    assert pins
    assert not broken, "\n".join(broken)


def test_additions_pass_unless_an_existing_caller_must_supply_them():
    released = [("pay", "takes by name", "cents"), ("pay", "requires", "cents")]
    optional = [("pay", "takes by name", "cents"), ("pay", "takes by name", "memo")]

    assert facts.breaks(released, [*optional, ("refund", "requires", "cents")]) == []
    assert facts.breaks(released, [*optional, ("pay", "requires", "memo")]) == ["New: pay requires memo"]
    assert facts.breaks(released, []) == ["No longer true: pay takes by name cents"]
