"""Reading a tool of LangChain, pydantic-ai or the OpenAI Agents SDK, for `Toolbox.adopt`.

A framework is imported only once one of its tools is in hand, so none is a dependency. Two habits of theirs
would break a saga, and are undone here. They turn an exception into a text result for the model, which would
count as a write that succeeded. And they run a sync function in an executor, where it would go on after its
timeout while the run compensates it.

A LangChain tool that has an artifact returns `{"content", "artifact"}`. For pydantic-ai, `ctx.model` is
None.
"""

import asyncio
import copy
import dataclasses
import inspect
import json
from collections.abc import Callable, Coroutine
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from sagaplan.errors import ToolDefinitionError, ToolError
from sagaplan.plan.policy import Schema
from sagaplan.tools.context import Context
from sagaplan.tools.functions import Function, hints_of
from sagaplan.tools.options import AnyOptions, Approval
from sagaplan.tools.signature import UNDECLARABLE, Returns, explain

Json = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ForeignTool:
    name: str
    description: str
    input_schema: Schema
    returns: Returns
    function: Function
    options: AnyOptions


def read_foreign_tool(tool: object, options: AnyOptions) -> ForeignTool:
    """The result has these options, over those that the tool's author set in the framework."""
    classes = {(one.__module__.partition(".")[0], one.__name__) for one in type(tool).__mro__}
    for known, read in _READERS.items():
        if known in classes:
            foreign = read(tool, options)
            return dataclasses.replace(foreign, input_schema=_closed(foreign.input_schema))
    advice = "Declare a function with tools.read or tools.write." if inspect.isroutine(tool) else ""
    raise ToolDefinitionError(
        "tools.adopt takes a LangChain BaseTool, a pydantic-ai Tool or an OpenAI Agents FunctionTool, "
        f"and was given a {type(tool).__name__}. {advice or 'Pass one tool at a time.'}"
    )


def _closed(schema: Schema) -> Schema:
    """Refuse an argument that is not declared, which the frameworks would drop in silence."""
    kept = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return {"additionalProperties": False, **kept} if "properties" in schema else kept


def _from_langchain(original: Any, options: AnyOptions) -> ForeignTool:
    raising = {"handle_tool_error": False, "handle_validation_error": False, "response_format": "content"}
    tool = original.model_copy(update=raising)
    has_artifact = original.response_format == "content_and_artifact"
    base = import_module("langchain_core.tools").BaseTool
    if hasattr(tool, "coroutine"):
        is_async, inner = tool.coroutine is not None, tool.coroutine or tool.func
    else:
        is_async = type(tool)._arun is not base._arun
        inner = tool._arun if is_async else tool._run

    def result_of(output: Any) -> Any:
        if isinstance(output, import_module("langchain_core.messages").ToolMessage):
            if output.status == "error":
                raise RuntimeError(output.content)
            return (
                output.content
                if output.artifact is None
                else output.model_dump(include={"content", "artifact"})
            )
        return dict(zip(("content", "artifact"), output, strict=True)) if has_artifact else output

    async def call(ctx: Context, args: Json) -> Any:
        return result_of(await tool.ainvoke(args, {"configurable": {"sagaplan": ctx}}))

    return ForeignTool(
        tool.name,
        tool.description,
        _langchain_schema(tool),
        Returns() if has_artifact else _returns_of(inner),
        _function_of(call, is_async),
        options,
    )


def _langchain_schema(tool: Any) -> Schema:
    offered = tool.tool_call_schema
    if isinstance(offered, dict):
        return offered
    if tool.args_schema is None and hasattr(tool, "func"):
        # The oldest kind of tool takes one text, which only `args` describes.
        return {"type": "object", "properties": tool.args, "required": list(tool.args)}
    fields = getattr(tool.get_input_schema(), "model_fields", {})
    for name, field in fields.items():
        if field.is_required() and name not in offered.model_fields:
            raise _unsupported(tool.name, f"the injected argument {name!r}", "Read it from its config")
    schema: Schema = offered.model_json_schema() if hasattr(offered, "model_fields") else offered.schema()
    # LangChain offers a field under its Python name, and then reads it only under its alias.
    aliases = {
        name: one.validation_alias for name, one in fields.items() if isinstance(one.validation_alias, str)
    }
    return schema | {
        "properties": {aliases.get(name, name): one for name, one in schema.get("properties", {}).items()},
        "required": [aliases.get(name, name) for name in schema.get("required", ())],
    }


def _from_pydantic_ai(tool: Any, options: AnyOptions) -> ForeignTool:
    if tool.prepare is not None:
        raise _unsupported(tool.name, "a prepare function", "Use roles= or approval=")
    framework, usage = import_module("pydantic_ai"), import_module("pydantic_ai.usage")
    schema, options = tool.function_schema, _options_of(tool.requires_approval, tool.timeout) | options
    approval = options.get("approval")
    is_approved = approval.when is None if isinstance(approval, Approval) else approval is True

    async def call(ctx: Context, args: Json) -> Any:
        context = framework.RunContext(
            deps=ctx.deps,
            model=None,
            usage=usage.RunUsage(),
            tool_name=tool.name,
            tool_call_id=ctx.idempotency_key,
            tool_call_approved=is_approved,
            retry=ctx.attempt - 1,
        )
        try:
            values = schema.validator.validate_python(args)
            if tool.args_validator and inspect.isawaitable(checked := tool.args_validator(context, **values)):
                await checked
        except (ValidationError, framework.ModelRetry) as error:
            reason = explain(error) if isinstance(error, ValidationError) else error.message
            raise ToolError(reason, code="INVALID_ARGUMENTS") from None
        try:
            result = await schema.call(values, context)
        except framework.ApprovalRequired:
            raise ToolError("The tool asks for approval. Adopt it with approval=True.") from None
        if not isinstance(result, framework.ToolReturn):
            return result
        return (
            {"return_value": result.return_value, "content": result.content}
            if result.content
            else result.return_value
        )

    return ForeignTool(
        tool.name,
        tool.description or "",
        schema.json_schema,
        _returns_of(tool.function),
        _function_of(call, schema.is_async),
        options,
    )


def _from_openai_agents(original: Any, options: AnyOptions) -> ForeignTool:
    if original.tool_input_guardrails or original.tool_output_guardrails:
        raise _unsupported(original.name, "guardrails", "Check the same in @tool.prepare")
    if original.is_enabled is not True:
        raise _unsupported(original.name, "is_enabled", "Use roles= or approval=")
    tool = copy.copy(original)
    import_module("agents.tool").set_function_tool_failure_error_function(tool, None)
    inner, schema = getattr(tool, "__wrapped__", None), tool.params_json_schema
    if inspect.isfunction(inner):
        # The strict schema that a model is sent calls every argument required.
        describe = import_module("agents.function_schema").function_schema
        schema = describe(inner, strict_json_schema=False).params_json_schema

    async def call(ctx: Context, args: Json) -> Any:
        text = json.dumps(args)
        context = import_module("agents.tool_context").ToolContext(
            ctx.deps, tool_name=tool.name, tool_call_id=ctx.idempotency_key, tool_arguments=text
        )
        return await tool.on_invoke_tool(context, text)

    return ForeignTool(
        tool.name,
        tool.description,
        schema,
        _returns_of(inner),
        _function_of(call, not inspect.isfunction(inner) or inspect.iscoroutinefunction(inner)),
        _options_of(bool(tool.needs_approval), tool.timeout_seconds) | options,
    )


_READERS: dict[tuple[str, str], Callable[[Any, AnyOptions], ForeignTool]] = {
    ("langchain_core", "BaseTool"): _from_langchain,
    ("pydantic_ai", "Tool"): _from_pydantic_ai,
    ("agents", "FunctionTool"): _from_openai_agents,
}


def _function_of(call: Callable[[Context, Json], Coroutine[Any, Any, Any]], is_async: bool) -> Function:
    """A function that is sync if the tool is, so that it has a thread of its own, which the run waits for.

    The context's parameter has a name that no tool will have for an argument.
    """

    async def awaited(_sagaplan_context: Context, /, **args: Any) -> Any:
        return await call(_sagaplan_context, args)

    def threaded(_sagaplan_context: Context, /, **args: Any) -> Any:
        return asyncio.run(call(_sagaplan_context, args))

    return awaited if is_async else threaded


def _returns_of(function: Function | None) -> Returns:
    """The annotated result, where it is plain data. A framework's wrapper of a result says nothing of it."""
    try:
        annotation = hints_of(function).get("return", Any) if function else Any
        wrappers = ("langchain", "langgraph", "pydantic_ai.", "agents.tool")
        return Returns(Any if any(name in repr(annotation) for name in wrappers) else annotation)
    except (ToolDefinitionError, *UNDECLARABLE):
        return Returns()


def _options_of(needs_approval: bool, timeout: float | None) -> AnyOptions:
    options: AnyOptions = {"approval": True} if needs_approval else {}
    if timeout is not None:
        options["timeout"] = timeout
    return options


def _unsupported(name: str, what: str, instead: str) -> ToolDefinitionError:
    return ToolDefinitionError(
        f"Tool {name!r} has {what}, which only its framework's agent can apply. "
        f"{instead}, in a copy of the tool without that."
    )
