"""How many operations of real OpenAPI documents become tools, and why not the others?

    npm pack @octokit/openapi @readme/oas-examples
    python -m benchmarks.openapi octokit-openapi-*.tgz readme-oas-examples-*.tgz

It takes GitHub's own document, and every 3.0 and 3.1 example in both JSON and YAML. It sends no request.
Each tool's schemas are then checked against the metaschema, which loading does not do.
"""

import logging
import re
import sys
import tarfile
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from sagaplan import SetupError
from sagaplan.connectors import http_tools
from sagaplan.plan.schemas import schema_error

DOCUMENT = re.compile(
    r"package/(?:generated/(api\.github\.com)\.json|(3\.[01]/(?:json|yaml))/.*\.(?:json|yaml))"
)
BASE_URL = "http://127.0.0.1"


class LeftOut(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.reasons: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.reasons.append(vars(record)["reason"])


def documents(archives: list[str], folder: Path) -> Iterator[tuple[str, str, Path]]:
    """Yield each document's group, its name and a file that holds it."""
    for archive in archives:
        with tarfile.open(archive) as tar:
            for member in tar:
                if (match := DOCUMENT.fullmatch(member.name)) and (file := tar.extractfile(member)):
                    (path := folder / "document").write_bytes(file.read())
                    yield match[1] or match[2], member.name, path


def measure(name: str, path: Path, left_out: LeftOut) -> Counter[str]:
    left_out.reasons.clear()
    started = time.process_time()
    try:
        specs = http_tools("api", base_url=BASE_URL, openapi=path).specs()
    except SetupError as error:
        print(f"{name}: {error}")
        return Counter({"documents refused": 1})
    whole = time.process_time() - started
    counts = Counter({"documents": 1, "tools": len(specs)}) + Counter(
        f"left out, {one}" for one in left_out.reasons
    )
    if len(specs) > 100:
        started = time.process_time()
        http_tools(
            "api", base_url=BASE_URL, openapi=path, only=[one.removeprefix("api.") for one in specs][:10]
        )
        print(f"{name}: {whole:.1f} s of CPU, or {time.process_time() - started:.1f} s for ten operations")
    roots = [one for spec in specs.values() for one in (spec.input_schema, spec.output_schema or {})]
    # Tools share their definitions, so each is checked once.
    shared = {id(one): one for root in roots for one in root.get("$defs", {}).values()}
    parts = [*shared.values(), *(root | {"$defs": {}} for root in roots)]
    counts["invalid schemas"] = sum(schema_error(one) is not None for one in parts)
    return counts


def main() -> None:
    logging.getLogger("sagaplan.openapi").addHandler(left_out := LeftOut())
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for group, name, path in documents(sys.argv[1:], Path(folder)):
            totals[group].update(measure(name, path, left_out))
    for group, counts in sorted(totals.items()):
        print(group, *(f"  {count:5} {what}" for what, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main()
