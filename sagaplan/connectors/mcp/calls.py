"""Calls a server's tool as a step, as another tool's `prepare`, or as its compensation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sagaplan.connectors.config import CallConfig, CompensationConfig
from sagaplan.connectors.declarations import OutcomeUnknown, check_reference_roots
from sagaplan.connectors.mcp.results import ResultReader, error_text
from sagaplan.connectors.mcp.server import Server
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import SagaplanError, ToolError
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import ExpressionSyntaxError, references_in, resolve
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.policy import Retry, Schema
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.schemas import SchemaValidator
from sagaplan.tools.context import Context
from sagaplan.tools.tool import Tool


@dataclass(frozen=True)
class RemoteTool:
    """A tool on a server."""

    server: Server
    name: str
    input_schema: Schema
    output: ResultReader
    reads: bool
    idempotent: bool

    async def call(self, args: dict[str, Any], key: str | None = None) -> Any:
        result = await self.server.call(self.name, args, key)
        if not result.is_error:
            return self.output.read(result)
        message = f"{self.server.name}.{self.name} failed: {shorten(error_text(result), 2000)}"
        # MCP does not say whether a tool that failed had already changed something.
        raise ToolError(message, retry=True) if self.reads else OutcomeUnknown(message)

    async def call_with(
        self, template: dict[str, Any], variables: dict[str, Any], key: str | None = None
    ) -> Any:
        """Resolve the references in an argument template, and call the tool with the result."""
        try:
            args = SchemaValidator(self.input_schema).coerce(
                resolve(template, Environment(variables=variables))
            )
        except SagaplanError as error:
            raise ToolError(f"Cannot call {self.server.name}.{self.name}: {error}", error.code) from None
        return await self.call(args, key)


def declare_prepare(
    tool: Tool[..., Any], config: CallConfig, remotes: Mapping[str, RemoteTool], location: str
) -> None:
    remote = _target(config, remotes, ["args"], location)
    if not remote.reads:
        raise BadConfig(
            f"{location}: {remote.name!r} would run before approval, so it must be listed in read."
        )

    @tool.prepare
    async def prepare(ctx: Context) -> Any:
        return await remote.call_with(config.args, {"args": ctx.args})


def declare_compensation(
    tool: Tool[..., Any], config: CompensationConfig, remotes: Mapping[str, RemoteTool], location: str
) -> None:
    roots = ["args", "result", *["prepared"] * tool.spec.policy.prepares]
    remote = _target(config, remotes, roots, location)
    if config.when_unknown and _needs_result(config.args):
        raise BadConfig(
            f"{location}: an unknown outcome has no ${{result}}. Refer to args, or drop when_unknown."
        )
    name = f"{remote.server.name}.{remote.name}"
    # The compensation is a write too, so by default it is retried only if it is idempotent.
    retry = Retry(**dict(config.retry)) if config.retry else 3 if remote.idempotent else 1

    @tool.compensate(name=name, timeout=config.timeout, retry=retry)
    async def compensate(ctx: Context, result: Any) -> None:
        variables = {"args": ctx.args, "prepared": ctx.prepared}
        if result is not None:
            variables["result"] = result
        elif not config.when_unknown:
            raise ToolError(
                f"It is not known whether {remote.server.name}.{tool.name} took effect, so {name} was not "
                "called. Look at the system, undo the write by hand if it happened, and resolve the step.",
                "OUTCOME_UNKNOWN",
            )
        await remote.call_with(config.args, variables, f"{ctx.idempotency_key}-undo")


def _needs_result(args: dict[str, Any]) -> bool:
    return any(set(group) == {"result"} for one in references_in(args) for group in one.alternatives)


def _target(
    config: CallConfig, remotes: Mapping[str, RemoteTool], roots: Collection[str], location: str
) -> RemoteTool:
    """Find the tool and check its arguments, so that a mistake does not first appear during a rollback."""
    known = {f"{remote.server.name}.{name}": remote for name, remote in remotes.items()} | dict(remotes)
    if (remote := known.get(config.tool)) is None:
        raise BadConfig(
            f"{location}: this server has no tool {config.tool!r}.{did_you_mean(config.tool, remotes)}"
        )
    try:
        check_reference_roots(references_in(config.args), roots, f"{location}.args")
    except ExpressionSyntaxError as error:
        raise BadConfig(f"{location}.args: {error}") from None
    parameters = remote.input_schema.get("properties", {})
    for name in config.args:
        if parameters and name not in parameters and not remote.input_schema.get("additionalProperties"):
            hint = did_you_mean(name, parameters) or f" It takes: {', '.join(parameters)}."
            raise BadConfig(f"{location}.args: {remote.name} has no argument {name!r}.{hint}")
    if missing := [name for name in remote.input_schema.get("required", ()) if name not in config.args]:
        raise BadConfig(f"{location}.args: {remote.name} also needs {', '.join(missing)}.")
    return remote
