"""Finds the public data sets that some tests and benchmarks use. The project does not include them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import pytest

SOURCES = {
    "chinook": "https://github.com/lerocha/chinook-database",
    "contracts": "https://github.com/CommonPaper/CSA and https://github.com/CommonPaper/Mutual-NDA",
    "mcp-tools": "https://github.com/icip-cas/LiveMCPBench",
    "nestools": "https://github.com/hhan1018/NesTools",
    "nezha-metrics": "https://github.com/IntelligentDDS/Nezha",
    "prometheus-runbooks": "https://github.com/prometheus-operator/runbooks",
    "xquad": "https://github.com/google-deepmind/xquad",
}


def public_data(name: str, if_missing: Callable[[str], NoReturn] = pytest.skip) -> Path:
    """Return a data set's folder, or skip the test. A benchmark passes `sys.exit` to stop instead."""
    source, root = SOURCES[name], os.environ.get("PUBLIC_DATA")
    if not root or not Path(root, name).is_dir():
        if_missing(f"This needs the data from {source}. Set PUBLIC_DATA to a folder that has it in {name}/.")
    return Path(root, name).resolve()
