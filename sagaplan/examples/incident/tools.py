"""On-call tools for a checkout service whose connection pool was cut from 40 to 8.

The service is simulated in the folder `checkout` beside this file, which is made on first use: delete it
to start again. The metrics follow its configuration. With a file `slow-database` beside this one, the
service stays slow whatever the pool's size.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from sagaplan import Approval, Context, Toolbox, ToolError

tools = Toolbox("incident")

HERE = Path(__file__).resolve().parent
CONNECTIONS_NEEDED = 36
CONNECTIONS_OPENED_A_SECOND = 20

Service = Literal["checkout"]
Key = Literal["db.pool_size", "cache.ttl_seconds"]


class Metrics(BaseModel):
    p95_ms: int
    waiting: int
    """Requests that wait for a database connection."""
    connections: int


class Logs(BaseModel):
    count: int
    latest: list[str]


class Change(BaseModel):
    key: Key
    old: int
    new: int


@tools.read(timeout=10)
def get_metrics(service: Service) -> Metrics:
    """Read the service's latency, and how many requests wait for a database connection."""
    connections = pool = read_config(service)["db.pool_size"]
    if changes := list_changes(service, "db.pool_size"):
        age = time.time() - (folder(service) / "config.json").stat().st_mtime
        connections = min(pool, changes[0].old + int(max(age, 0) * CONNECTIONS_OPENED_A_SECOND))
    waiting = max(CONNECTIONS_NEEDED - connections, 0)
    query_ms = 900 if (HERE / "slow-database").exists() else 120
    return Metrics(p95_ms=query_ms + 80 * waiting, waiting=waiting, connections=connections)


@tools.read(timeout=10)
def search_logs(service: Service, text: str) -> Logs:
    """Count the service's log lines that hold the text, and give the latest three."""
    lines = (folder(service) / "service.log").read_text().splitlines()
    found = [line for line in lines if text.lower() in line.lower()]
    return Logs(count=len(found), latest=found[-3:])


@tools.read(timeout=10)
def list_changes(service: Service, key: Key | None = None) -> list[Change]:
    """List the changes to the service's configuration, or to one key of it, newest first."""
    lines = (folder(service) / "changes.jsonl").read_text().splitlines()
    changes = map(Change.model_validate_json, reversed(lines))
    return [change for change in changes if key in (None, change.key)]


@tools.write(timeout=10, idempotent=True, approval=Approval())
def set_config(ctx: Context, service: Service, key: Key, value: int) -> Change:
    """Set one key of the service's configuration. A larger pool takes a few seconds to fill."""
    write_config(service, key, value)
    return Change(key=key, old=ctx.prepared.old, new=value)


@set_config.prepare
def preview(ctx: Context) -> Change:
    service, key, value = ctx.args["service"], ctx.args["key"], ctx.args["value"]
    if value < 1:
        raise ToolError(f"{key} must be at least 1.")
    return Change(key=key, old=read_config(service)[key], new=value)


@set_config.compensate
def restore_config(ctx: Context) -> None:
    write_config(ctx.args["service"], ctx.prepared.key, ctx.prepared.old)


def read_config(service: str) -> dict[str, int]:
    return dict(json.loads((folder(service) / "config.json").read_text()))


def write_config(service: str, key: Key, value: int) -> None:
    config = read_config(service)
    if config[key] != value:
        with (folder(service) / "changes.jsonl").open("a") as changes:
            changes.write(Change(key=key, old=config[key], new=value).model_dump_json() + "\n")
        draft = folder(service) / "config.new"
        draft.write_text(json.dumps(config | {key: value}))
        draft.replace(folder(service) / "config.json")


def folder(service: str) -> Path:
    if not (HERE / service).exists():
        # Made aside and renamed, because the first three reads come at once.
        draft = Path(tempfile.mkdtemp(dir=HERE))
        stage_incident(draft)
        try:
            draft.rename(HERE / service)
        except OSError:
            shutil.rmtree(draft)
    return HERE / service


def stage_incident(place: Path) -> None:
    changes = [Change(key="db.pool_size", old=40, new=8), Change(key="cache.ttl_seconds", old=60, new=90)]
    lines = [f"WARN order {order}: pool exhausted, 8 of 8 in use" for order in range(4100, 4112)]
    (place / "config.json").write_text(json.dumps({change.key: change.new for change in changes}))
    (place / "changes.jsonl").write_text("".join(change.model_dump_json() + "\n" for change in changes))
    (place / "service.log").write_text("\n".join(["INFO configuration reloaded", *lines, ""]))
