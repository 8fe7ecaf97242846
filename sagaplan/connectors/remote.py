"""Declares tools that another system defines, with a `prepare` and a compensation that are its calls too."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection
from typing import Any, cast

from sagaplan.connectors.config import CallConfig, CompensationConfig, RemoteToolConfig
from sagaplan.connectors.declarations import check_reference_roots, options_of, printable
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import SagaplanError, ToolDefinitionError, ToolError
from sagaplan.plan.check.overlap import TypeOverlap
from sagaplan.plan.check.references import Meaning, TypeScope
from sagaplan.plan.check.types import of_schema
from sagaplan.plan.check.values import ValueChecker, within_effort
from sagaplan.plan.diagnostics import Diagnostics
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import ExpressionSyntaxError, references_in, resolve
from sagaplan.plan.policy import Effect, Retry, Schema
from sagaplan.plan.problems import Problem, did_you_mean
from sagaplan.plan.schemas import SchemaValidator
from sagaplan.tools.context import Context
from sagaplan.tools.options import AnyOptions, policy_of
from sagaplan.tools.parameters import Parameters
from sagaplan.tools.signature import Returns
from sagaplan.tools.tool import Tool, declaring
from sagaplan.tools.toolbox import Toolbox

_log = logging.getLogger("sagaplan.connectors")

_Scope = dict[str, Schema | None]
"""The names that a call's references may start with, and the schema of each."""


class Unusable(Exception):
    """The other system's definition cannot be made into a tool. `reason` is the same for all of a kind."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason


class RemoteTool(ABC):
    """An MCP server's tool, or an operation of an OpenAPI document."""

    name: str
    description: str
    input_schema: Schema
    """It is valid JSON Schema."""
    returns: Returns
    reads: bool
    idempotent: bool

    @abstractmethod
    async def call(self, args: dict[str, Any], key: str | None = None) -> Any:
        """A write never returns None, which its compensation would take for an unknown outcome."""


class RemoteToolbox(Toolbox):
    """The tools of one server. `find` gives the tool for one of `names`, or raises Unusable.

    Unless it is `strict`, a call whose values do not fit the schemas only gets a warning at load.
    """

    def __init__(
        self, name: str, names: Collection[str], find: Callable[[str], RemoteTool], *, strict: bool
    ) -> None:
        super().__init__(name)
        self._names, self._find, self._strict = names, find, strict

    def declare(self, name: str, config: RemoteToolConfig, location: str) -> None:
        """Raise BadConfig for a mistake in the user's options, and Unusable for one of the server's."""
        remote = self._find(name)
        try:
            tool = self._register(_tool_of(remote, config, location))
            scope: _Scope = {"args": remote.input_schema}
            if config.prepare:
                scope["prepared"] = self._declare_prepare(tool, config.prepare, scope, f"{location}.prepare")
            if config.compensate:
                scope = {"args": remote.input_schema, "result": remote.returns.schema} | scope
                self._declare_compensation(tool, config.compensate, scope, f"{location}.compensate")
        except ToolDefinitionError as error:
            raise BadConfig(f"{location}: {error}") from None

    def _declare_prepare(
        self, tool: Tool[..., Any], config: CallConfig, scope: _Scope, location: str
    ) -> Schema | None:
        """Return the schema of what it prepares."""
        remote = self._target(config, scope, location)
        if not remote.reads:
            raise BadConfig(
                f"{location}: {remote.name!r} would run before approval, so it must be listed in read."
            )

        @tool.prepare
        async def prepare(ctx: Context) -> Any:
            return await remote.call(await self._arguments(remote, config, {"args": ctx.args}))

        return remote.returns.schema

    def _declare_compensation(
        self, tool: Tool[..., Any], config: CompensationConfig, scope: _Scope, location: str
    ) -> None:
        remote = self._target(config, scope, location)
        if config.when_unknown and _needs_result(config.args):
            raise BadConfig(
                f"{location}: an unknown outcome has no ${{result}}. Refer to args, or drop when_unknown."
            )
        name = f"{self.name}.{remote.name}"
        # The compensation is a write too, so by default it is retried only if it is idempotent.
        retry = Retry(**dict(config.retry)) if config.retry else 3 if remote.idempotent else 1

        @tool.compensate(name=name, timeout=config.timeout, retry=retry)
        async def compensate(ctx: Context, result: Any) -> None:
            variables = {"args": ctx.args, "prepared": ctx.prepared}
            if result is not None:
                variables["result"] = result
            elif not config.when_unknown:
                raise ToolError(
                    f"It is not known whether {self.name}.{tool.name} took effect, so {name} was not called. "
                    "Look at the system, undo the write by hand if it happened, and resolve the step.",
                    "OUTCOME_UNKNOWN",
                )
            await remote.call(await self._arguments(remote, config, variables), f"{ctx.idempotency_key}-undo")

    async def _arguments(self, remote: RemoteTool, config: CallConfig, variables: dict[str, Any]) -> Any:
        try:
            args = resolve(config.args, Environment(variables=variables))
            return await asyncio.to_thread(SchemaValidator(remote.input_schema).coerce, args)
        except SagaplanError as error:
            raise ToolError(f"Cannot call {self.name}.{remote.name}: {error}", error.code) from None

    def _target(self, config: CallConfig, scope: _Scope, location: str) -> RemoteTool:
        """Find the tool and check its arguments, so that a mistake does not first appear in a rollback."""
        name = config.tool if config.tool in self._names else config.tool.removeprefix(f"{self.name}.")
        if name not in self._names:
            hint = did_you_mean(name, self._names)
            raise BadConfig(f"{location}: this server has no tool {config.tool!r}.{hint}")
        try:
            remote = self._find(name)
            check_reference_roots(references_in(config.args), scope, f"{location}.args")
        except Unusable as error:
            raise BadConfig(f"{location}: {name!r} cannot be called, because {error}.") from None
        except ExpressionSyntaxError as error:
            raise BadConfig(f"{location}.args: {error}") from None
        _check_argument_names(config.args, remote, f"{location}.args")
        for problem in _problems(config.args, remote, scope):
            message = printable(f"{location}.{problem.path}: {problem.message}")
            if self._strict:
                raise BadConfig(message)
            _log.warning("%s", message)
        return remote


def _tool_of(remote: RemoteTool, config: RemoteToolConfig, location: str) -> Tool[..., Any]:
    async def call(*, _context: Context | None = None, **args: Any) -> Any:
        if _context is None:
            return await remote.call(args)
        # The server's parameters may have any name, even this one.
        shadowed = {name: value for name, value in _context.args.items() if name == "_context"}
        return await remote.call(args | shadowed, _context.idempotency_key)

    effect: Effect = "read" if remote.reads else "write"
    options = cast(AnyOptions, options_of(config, location))
    if remote.idempotent and not remote.reads:
        options["idempotent"] = True
    # A mistake in the user's options raises here. Any error after this comes from the server's definition.
    policy_of(effect, options)
    try:
        with declaring(remote.name):
            return Tool(
                call,
                name=remote.name,
                description=config.description or remote.description,
                effect=effect,
                parameters=Parameters(call, remote.input_schema, known_valid=True),
                returns=remote.returns,
                options=options,
            )
    except ToolDefinitionError as error:
        raise Unusable("it cannot be declared", str(error).rstrip(".")) from None


def _needs_result(args: dict[str, Any]) -> bool:
    return any(set(group) == {"result"} for one in references_in(args) for group in one.alternatives)


def _check_argument_names(args: dict[str, Any], remote: RemoteTool, location: str) -> None:
    parameters = remote.input_schema.get("properties", {})
    extra = remote.input_schema.get("additionalProperties", not parameters)
    for name in args:
        if name not in parameters and not extra:
            hint = did_you_mean(name, parameters) or f" It takes: {', '.join(parameters) or 'none'}."
            raise BadConfig(f"{location}: {remote.name} has no argument {name!r}.{hint}")
    if missing := [name for name in remote.input_schema.get("required", ()) if name not in args]:
        raise BadConfig(f"{location}: {remote.name} also needs {', '.join(missing)}.")


def _problems(args: dict[str, Any], remote: RemoteTool, scope: _Scope) -> list[Problem]:
    """Check a call's arguments as those of a plan's step are checked."""
    diagnostics = Diagnostics()
    names = ChainMap({name: Meaning(of_schema(schema)) for name, schema in scope.items()})
    checker = ValueChecker(diagnostics, TypeOverlap(), TypeScope(diagnostics, names))
    with within_effort(diagnostics, args):
        checker.validate_arguments(args, of_schema(remote.input_schema), ("args",), remote.name)
    return diagnostics.problems()
