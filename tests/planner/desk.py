"""An incident desk's tools, which note what they did."""

from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from sagaplan import Context, Toolbox, ToolError


class Metrics(BaseModel):
    p95_ms: int
    waiting: int


class Desk:
    def __init__(self) -> None:
        self.tools = tools = Toolbox(f"desk-{uuid4().hex[:8]}")
        self.reads: list[str] = []
        self.writes: list[str] = []
        self.log_text = "pool exhausted"

        @tools.read
        def get_metrics(service: str) -> Metrics:
            """Latency of a service."""
            self.reads.append(f"metrics {service}")
            return Metrics(p95_ms=900, waiting=31)

        @tools.read(name="logs.search")
        def search_logs(query: str, limit: int = 5) -> list[dict[str, Any]]:
            """Search the logs."""
            self.reads.append(f"logs {query}")
            return [{"id": f"log-{query}", "text": self.log_text}]

        @tools.read
        def get_traces(service: str) -> list[str]:
            """Traces of a service."""
            self.reads.append(f"traces {service}")
            raise ToolError("The tracing store is down.")

        @tools.write
        def set_config(key: str, value: int, note: str = "") -> str:
            """Change a setting."""
            self.writes.append(f"set {key}={value}")
            return "set"

        @set_config.compensate
        def reset_config(ctx: Context) -> None:
            self.writes.append(f"reset {ctx.args['key']}")

        @tools.write
        def restart(service: str) -> str:
            """Restart a service. It cannot be undone, so it is gated."""
            self.writes.append(f"restart {service}")
            return "restarted"

        @tools.write(roles=["dba"], approval=False)
        def drop_database(name: str) -> None:
            """Drop a database."""
            self.writes.append(f"drop {name}")


def step(id: str, tool: str, **args: Any) -> dict[str, Any]:
    return {"id": id, "tool": tool, "args": args}


METRICS = step("metrics", "get_metrics", service="checkout")
PLAN = {"steps": [METRICS], "result": "${metrics.p95_ms}"}
