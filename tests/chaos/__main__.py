"""The command behind `make chaos`."""

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.campaign import Options, campaign

_OPTIONS = {
    "runs": (int, "how many runs, not counting their retries"),
    "seed": (int, "decides the plans and the faults, but not how they interleave"),
    "at_once": (int, "how many runs are open at a time"),
    "faults": (int, "stop striking after this many"),
    "pause": (float, "mean seconds between faults"),
    "outage": (float, "most seconds that a server stays away"),
    "stuck_after": (float, "seconds with no progress after which a run counts as stuck"),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos", description="Check the promises under faults."
    )
    for name, (kind, meaning) in _OPTIONS.items():
        option = f"--{name.replace('_', '-')}"
        parser.add_argument(
            option, type=kind, default=getattr(Options, name), help=f"{meaning} (%(default)s)"
        )
    options = Options(**vars(parser.parse_args()))
    logging.getLogger("sagaplan").setLevel(logging.ERROR)
    folder = Path(tempfile.mkdtemp(prefix="sagaplan-chaos-"))
    print(
        f"Starting {options.runs} runs. The world's and the workers' logs are in {folder}.", file=sys.stderr
    )
    report = asyncio.run(campaign(options, folder))
    print(report)
    if report.clean:
        shutil.rmtree(folder)
    return 0 if report.clean else 1


if __name__ == "__main__":
    sys.exit(main())
