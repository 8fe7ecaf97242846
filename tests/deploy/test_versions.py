"""The bounds in pyproject.toml, and the pins that are derived from them or must fit them."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.lowest import PYPROJECT, lowest_pins

PROJECT = tomllib.loads(PYPROJECT.read_text())["project"]


def test_the_lowest_pins_come_from_the_bounds_and_a_missing_bound_is_refused():
    project = {
        "dependencies": ["psycopg[binary]>=3.2.1", "mcp<3,>=2.4", "tzdata>=2024; os_name == 'nt'"],
        "optional-dependencies": {"pdf": ["pypdf>=5"], "dev": ["ruff"]},
    }
    assert lowest_pins(project) == ["psycopg==3.2.1", "mcp==2.4", "tzdata==2024; os_name == 'nt'", "pypdf==5"]
    with pytest.raises(ValueError, match="'rich' has no lower bound"):
        lowest_pins(project | {"dependencies": ["rich"]})
    assert len(lowest_pins(PROJECT)) >= len(PROJECT["dependencies"])


def test_each_dependency_is_pinned_within_its_bounds():
    lines = PYPROJECT.with_name("constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(pin.name): pin for pin in map(Requirement, lines[1:])}
    for wanted in map(Requirement, PROJECT["dependencies"]):
        (pin,) = pins[canonicalize_name(wanted.name)].specifier
        assert pin.version in wanted.specifier, wanted
