"""The system prompt that a server receives, in characters, beside the one that release 0.1.0 sends."""

import json
import os
import subprocess
import sys

import pytest

from tests.released.unpacking import ROOT, unpack
from tests.support.public_data import public_data

pytestmark = pytest.mark.slow


@pytest.fixture
def sizes(tmp_path):
    unpack(tmp_path)

    def under(package, arguments):
        command = [sys.executable, "-P", ROOT / "tests" / "planner" / "prompt_sizes.py", *arguments]
        return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(package)}))

    def measure(*arguments):
        pairs = list(zip(under(tmp_path, arguments), under(ROOT, arguments), strict=True))
        print("Released, and today:", pairs)
        return pairs

    return measure


def test_sixteen_tools_that_share_result_types_take_under_half(sizes):
    [(released, today)] = sizes()
    assert today < released / 2


def test_thirty_mcp_tools_take_no_more(sizes):
    pairs = sizes(public_data("mcp-tools") / "livemcpbench_tools.jsonl")
    assert [today <= released for released, today in pairs] == [True] * 11
