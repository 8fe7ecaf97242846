"""On-call tools for a checkout service whose connection pool was cut from 40 to 8.

The service is simulated in `data/checkout`, which is made on first use: delete it to start again.
Its metrics follow its configuration. With a file `slow-database` beside this one, it stays slow whatever
the pool's size.
"""

import codecs
import csv
import json
import logging
import math
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

from pydantic import BaseModel, Field

from sagaplan import Approval, Context, Toolbox, ToolError

# This file is a project's own once it is copied out, and can also be imported from sagaplan's package.
if TYPE_CHECKING or __package__:
    from . import log_lines
else:
    import log_lines

tools = Toolbox("incident")

HERE = Path(__file__).resolve().parent
CONNECTIONS_NEEDED = 36
CONNECTIONS_OPENED_A_SECOND = 20
KEY_COLUMNS = {"podname": "PodName", "timestamp": "TimeStamp"}
BY_RULE = "By timing alone, with no model:"

Service = Literal["checkout"]
Key = Literal["db.pool_size", "cache.ttl_seconds"]
Positive = Annotated[int, Field(ge=1)]


class Metrics(BaseModel):
    p95_ms: int
    waiting: int = Field(description="Requests that wait for a database connection.")
    connections: int


class Message(BaseModel):
    id: str = Field(description="The line where it first appears.")
    text: str
    count: int
    since: datetime


class Logs(BaseModel):
    count: int
    busiest_hour: str | None
    top: list[Message]
    unread: str | None = Field(None, description="Says which lines could not be read, and are not counted.")


class Edit(BaseModel):
    key: Key
    old: int
    new: int


class Change(Edit):
    id: str
    at: datetime


class Peak(BaseModel):
    pod: str
    value: float


class Diagnosis(BaseModel):
    finding: Literal["correlation", "not enough evidence"]
    explanation: str
    citations: list[str] = []


@tools.read(timeout=10)
def get_metrics(service: Service) -> Metrics:
    """Read the service's latency, and how many requests wait for a database connection."""
    connections = pool = read_config(service)["db.pool_size"]
    if changes := list_changes(service, "db.pool_size"):
        age = max(time.time() - changes[0].at.timestamp(), 0)
        connections = min(pool, changes[0].old + int(age * CONNECTIONS_OPENED_A_SECOND))
    waiting = max(CONNECTIONS_NEEDED - connections, 0)
    query_ms = 900 if (HERE / "slow-database").exists() else 120
    return Metrics(p95_ms=query_ms + 80 * waiting, waiting=waiting, connections=connections)


@tools.read(timeout=10)
def search_logs(service: Service, text: str = "ERROR") -> Logs:
    """Count the log's entries that have the level or hold the text, by hour and by kind of message."""
    path = HERE / Path(os.environ.get("INCIDENT_LOG") or folder(service) / "service.log").expanduser()
    with open_text(path) as file:
        entries, unread = log_lines.read_log(file, datetime.fromtimestamp(path.stat().st_mtime, UTC))
    warning = None
    if unread:
        number, line = unread[0]
        warning = (
            f"{path.name}, line {number} is in no known format: {line[:200]!r}. Lines that were not read: "
            f"{len(unread)}. Add the format to log_lines.py."
        )
        if not entries:
            raise ToolError(warning, "BAD_DATA")
        logging.getLogger("incident").warning("%s", warning)
    messages: dict[str, Message] = {}
    hours: Counter[str] = Counter()
    for entry in sorted((one for one in entries if one.matches(text)), key=lambda one: one.at):
        words = log_lines.template(entry.message)
        first = Message(id=f"{path.name}:{entry.number}", text=words, count=0, since=entry.at)
        messages.setdefault(words, first).count += 1
        hours[f"{entry.at:%Y-%m-%d %H:00}"] += 1
    top = sorted(messages.values(), key=lambda message: -message.count)[:3]
    busiest = max(hours, key=hours.__getitem__, default=None)
    return Logs(count=hours.total(), busiest_hour=busiest, top=top, unread=warning)


@tools.read(timeout=10)
def list_changes(service: Service, key: Key | None = None) -> list[Change]:
    """List the changes to the service's configuration, or to one key of it, newest first."""
    lines = (folder(service) / "changes.jsonl").read_text().splitlines()
    changes = map(Change.model_validate_json, reversed(lines))
    return [change for change in changes if key in (None, change.key)]


@tools.read
def rank_pods(metric: str, start: datetime, seconds: Positive = 180, limit: Positive = 3) -> list[Peak]:
    """List the pods with the highest peak of a metric in the seconds after a time (UTC by default)."""
    begin = start.replace(tzinfo=start.tzinfo or UTC).timestamp()
    peaks: dict[str, float] = {}
    for pod, at, value in read_samples(metric):
        if begin <= at <= begin + seconds and math.isfinite(value):
            peaks[pod] = max(value, peaks.get(pod, value))
    if not peaks:
        raise ToolError(f"No pod has a value of {metric} in the {seconds} s after {start}. Try another time.")
    return [Peak(pod=pod, value=value) for pod, value in sorted(peaks.items(), key=lambda p: -p[1])[:limit]]


@tools.read
def correlate(logs: Logs, changes: list[Change]) -> Diagnosis:
    """Find the last change in the hour before the commonest error began. Timing cannot show a cause."""
    if not logs.top:
        said = f"{BY_RULE} No error was found in the log. {logs.unread or ''}".strip()
        return Diagnosis(finding="not enough evidence", explanation=said)
    error = logs.top[0]
    near = [change for change in changes if timedelta(0) <= error.since - change.at <= timedelta(hours=1)]
    if not near:
        said = f"{BY_RULE} Nothing changed in the hour before {error.text!r} began."
        return Diagnosis(finding="not enough evidence", explanation=said, citations=[error.id])
    change = max(near, key=lambda change: change.at)
    said = (
        f"{BY_RULE} {change.key} went from {change.old} to {change.new} at {change.at:%H:%M}, and "
        f"{error.text!r} began at {error.since:%H:%M}. A revert would show whether that is the cause."
    )
    return Diagnosis(finding="correlation", explanation=said, citations=[change.id, error.id])


@tools.write(timeout=10, idempotent=True, approval=Approval())
def set_config(ctx: Context, service: Service, key: Key, value: Positive) -> Edit:
    """Set one key of the service's configuration. A larger pool takes a few seconds to fill."""
    write_config(service, key, value)
    return Edit(key=key, old=ctx.prepared.old, new=value)


@set_config.prepare
def preview(ctx: Context) -> Edit:
    key = ctx.args["key"]
    return Edit(key=key, old=read_config(ctx.args["service"])[key], new=ctx.args["value"])


@set_config.compensate
def restore_config(ctx: Context) -> None:
    write_config(ctx.args["service"], ctx.prepared.key, ctx.prepared.old)


def read_samples(metric: str) -> Iterator[tuple[str, float, float]]:
    place = Path(os.environ.get("INCIDENT_METRICS") or folder("checkout")).expanduser()
    known: set[str] = set()
    for path in sorted(place.rglob("*.csv")):
        for line, row in read_table(path):
            known.update(row)
            # A missed sample is blank or a word.
            if re.search(r"\d", row.get(metric, "")):
                if not row.get("PodName"):
                    raise ToolError(f"{line} has no PodName. Fill it in, or remove the line.", "BAD_DATA")
                at = log_lines.unix_seconds(number_in(row, "TimeStamp", line))
                yield row["PodName"], at, number_in(row, metric, line)
    if not known:
        raise ToolError(
            f"No CSV file in {place} has the columns PodName and TimeStamp. See INCIDENT_METRICS."
        )
    if metric not in known:
        raise ToolError(f"There is no metric {metric!r}. The columns are: {', '.join(sorted(known))}.")


def read_table(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place and the cells of each row under a header that has PodName and TimeStamp."""
    with open_text(path) as file:
        lines = enumerate(file, 1)
        for _, line in lines:
            delimiter = max(",;\t|", key=line.count)
            header = [KEY_COLUMNS.get(cell.lower(), cell) for cell in cells_of(line, delimiter)]
            if set(KEY_COLUMNS.values()) <= set(header):
                break
        for number, line in lines:
            place, cells = f"{path.name}, line {number}", cells_of(line, delimiter)
            if line.count('"') % 2:
                raise ToolError(f"{place} has a quote that is not closed. Fix that line.", "BAD_DATA")
            if any(cells[len(header) :]):
                raise ToolError(f"{place} has more cells than the header. Fix that line.", "BAD_DATA")
            yield place, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def cells_of(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def number_in(row: dict[str, str], column: str, place: str) -> float:
    try:
        return float(row[column])
    except ValueError:
        raise ToolError(
            f"{place}: the {column} {row[column]!r} is not a plain number, such as 1234.5. Fix that cell.",
            "BAD_DATA",
        ) from None


def open_text(path: Path) -> TextIO:
    try:
        with path.open("rb") as file:
            wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        # A byte that is not UTF-8 is shown as an escape, so that one such line does not cost the whole file.
        return path.open(encoding="utf-16" if wide else "utf-8-sig", errors="backslashreplace")
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}. Name another file.", "BAD_DATA") from None


def read_config(service: Service) -> dict[str, int]:
    return dict(json.loads((folder(service) / "config.json").read_text()))


def write_config(service: Service, key: Key, value: int) -> None:
    config = read_config(service)
    if config[key] != value:
        name = f"change-{len(list_changes(service)) + 1}"
        change = Change(id=name, at=datetime.now(UTC), key=key, old=config[key], new=value)
        with (folder(service) / "changes.jsonl").open("a") as changes:
            changes.write(change.model_dump_json() + "\n")
        draft = folder(service) / "config.new"
        draft.write_text(json.dumps(config | {key: value}))
        draft.replace(folder(service) / "config.json")


def folder(service: Service) -> Path:
    place = HERE / "data" / service
    if not place.exists():
        # Made aside and renamed, because the first three reads come at once.
        place.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=place.parent))
        stage_incident(draft)
        try:
            draft.rename(place)
        except OSError:
            shutil.rmtree(draft)
    return place


def stage_incident(place: Path) -> None:
    cut, minute = datetime(2025, 3, 4, 9, 50, tzinfo=UTC), timedelta(minutes=1)
    changes = [
        Change(id="change-1", at=cut, key="db.pool_size", old=40, new=8),
        Change(id="change-2", at=cut + 45 * minute, key="cache.ttl_seconds", old=60, new=90),
    ]
    errors = dict.fromkeys((-95, -20, 31), "card declined") | dict.fromkeys(range(4, 64, 5), "pool exhausted")
    lines = [f"{(cut + n * minute).isoformat()} ERROR order {4100 + n}: {errors[n]}" for n in sorted(errors)]
    samples = [
        f"{pod},{(cut + n * minute).timestamp():.0f},{before if n < 4 else after}"
        for pod, before, after in (("checkout-0", 120, 2360), ("cart-0", 80, 310), ("search-0", 45, 45))
        for n in range(-10, 60)
    ]
    (place / "config.json").write_text(json.dumps({change.key: change.new for change in changes}))
    (place / "changes.jsonl").write_text("".join(change.model_dump_json() + "\n" for change in changes))
    (place / "service.log").write_text("\n".join([*lines, ""]))
    (place / "pods.csv").write_text("\n".join(["PodName,TimeStamp,p95_ms", *samples, ""]))
