"""Downloads one program into a folder.

It is run as a script in its own process, so that the download can be timed out and interrupted.
"""

import asyncio
import os
import sys
from pathlib import Path


async def from_conda_forge(package: str, folder: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, show_progress=False)


async def from_sdk(name: str, folder: Path) -> None:
    from temporalio.testing import WorkflowEnvironment

    # The SDK downloads only as a part of starting a server.
    os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
    server = await WorkflowEnvironment.start_local(download_dest_dir=str(folder))
    await server.shutdown()
    next(folder.glob("temporal-*")).rename(folder / (f"{name}.exe" if os.name == "nt" else name))


def main(source: str, package: str, folder: str) -> int:
    try:
        asyncio.run({"conda-forge": from_conda_forge, "sdk": from_sdk}[source](package, Path(folder)))
    except Exception as error:
        print(" ".join(str(error).split()) or type(error).__name__, file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # Rattler's threads can crash the interpreter as it shuts down, and the exit status would then look like a
    # failed download.
    os._exit(main(*sys.argv[1:]))
