"""A named set of tools and listeners."""

import os
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, Self, TypeVar, Unpack, cast, overload

from sagaplan.engine.events import EVENT_TYPES
from sagaplan.errors import ToolDefinitionError
from sagaplan.plan.check import Report, check
from sagaplan.plan.model import Plan
from sagaplan.plan.policy import Actor, Effect, Schema, ToolSpec
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.schemas import schema_error
from sagaplan.tools.frameworks import read_foreign_tool
from sagaplan.tools.functions import Function, description_of, hints_of, name_of, refuse_generator
from sagaplan.tools.options import AnyOptions, ReadOptions, WriteOptions
from sagaplan.tools.parameters import Parameters, TypedParameters
from sagaplan.tools.signature import Returns
from sagaplan.tools.tool import Tool, declaring

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Function)

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]


class Toolbox:
    """The tools that plans may call. The name is the Temporal task queue.

    `instructions` is the operator's standing policy, which the model sees in every request.
    """

    def __init__(self, name: str = "sagaplan", *, instructions: str = "") -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > 200:
            raise ToolDefinitionError(f"Toolbox({name!r}) needs a short name, such as Toolbox('shop').")
        if not isinstance(instructions, str):
            raise ToolDefinitionError(
                f"Toolbox({name!r}): instructions must be text, not {type(instructions).__name__}. "
                "To use a file, pass Path(...).read_text()."
            )
        self.name = name
        self.instructions = textwrap.dedent(instructions).strip()
        self._tools: dict[str, Tool[..., Any]] = {}
        self._listeners: list[tuple[frozenset[str], Function]] = []
        self._lifespans: list[Lifespan] = []
        self._own_lifespans: list[Lifespan] = []
        self._scopes: dict[str, tuple[list[Lifespan], ...]] = {}
        """For each tool, the lifespans of the toolbox that declared it, then of those that included it."""

    @overload
    def read(self, function: Callable[P, R], /) -> Tool[P, R]: ...
    @overload
    def read(
        self, /, *, name: str | None = None, **options: Unpack[ReadOptions]
    ) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
    def read(self, function: Function | None = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Declare a function that changes nothing, so that it is safe to repeat."""
        return self._decorate(function, "read", name, cast(AnyOptions, options))

    @overload
    def write(self, function: Callable[P, R], /) -> Tool[P, R]: ...
    @overload
    def write(
        self, /, *, name: str | None = None, **options: Unpack[WriteOptions]
    ) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
    def write(self, function: Function | None = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Declare a function that changes something. With no compensation it needs approval by default."""
        return self._decorate(function, "write", name, cast(AnyOptions, options))

    def _decorate(
        self, function: Function | None, effect: Effect, name: str | None, options: AnyOptions
    ) -> Any:
        def declare(function: Function) -> Tool[..., Any]:
            if not callable(function):
                raise ToolDefinitionError(f"tools.{effect} takes options by name, as in name={function!r}.")
            called = name or name_of(function)
            with declaring(called):
                # Before its annotations are read, which would fail for a reason that says less.
                refuse_generator(function, "The function")
                tool = Tool(
                    function,
                    name=called,
                    description=description_of(function),
                    effect=effect,
                    parameters=TypedParameters(function),
                    returns=Returns(hints_of(function).get("return", Any)),
                    options=options,
                )
            return self._register(tool)

        return declare if function is None else declare(function)

    def add(
        self,
        name: str,
        function: Callable[P, R],
        *,
        description: str = "",
        input_schema: Schema,
        output_schema: Schema | None = None,
        effect: Effect = "write",
        **options: Unpack[AnyOptions],
    ) -> Tool[P, R]:
        """Declare a tool from JSON Schema. The function takes the arguments as keywords."""
        with declaring(name):
            if output_schema is not None and (fault := schema_error(output_schema)):
                raise ToolDefinitionError(f"The output schema is not valid JSON Schema ({fault}).")
            tool = Tool(
                function,
                name=name,
                description=description or "",
                effect=effect,
                parameters=Parameters(function, input_schema),
                returns=Returns(schema=output_schema),
                options=options,
            )
        return self._register(tool)

    def adopt(
        self, tool: object, *, effect: Effect, name: str | None = None, **options: Unpack[AnyOptions]
    ) -> Tool[..., Any]:
        """Declare a tool that was written for LangChain, pydantic-ai or the OpenAI Agents SDK."""
        foreign = read_foreign_tool(tool, options)
        with declaring(name := name or foreign.name):
            adopted = Tool(
                foreign.function,
                name=name,
                description=foreign.description,
                effect=effect,
                parameters=Parameters(foreign.function, foreign.input_schema),
                returns=foreign.returns,
                options=foreign.options,
            )
        return self._register(adopted)

    def _register(self, tool: Tool[P, R], inner_scopes: tuple[list[Lifespan], ...] = ()) -> Tool[P, R]:
        if tool.name in self._tools:
            raise ToolDefinitionError(
                f"Toolbox {self.name!r} already has a tool named {tool.name!r}. Rename one with name=."
            )
        self._tools[tool.name] = tool
        self._scopes[tool.name] = (*inner_scopes, self._own_lifespans)
        return tool

    def include(self, other: "Toolbox", *, prefix: str | None = None) -> Self:
        """Take in another toolbox's tools, listeners and instructions.

        With a prefix, its tools are `prefix.name`.
        """
        names = set(other._tools)
        for tool in list(other):
            self._register(tool.renamed(prefix, names) if prefix else tool, other._scopes[tool.name])
        self._listeners += other._listeners
        self._lifespans += other._lifespans
        if f"\n\n{other.instructions}\n\n" not in f"\n\n{self.instructions}\n\n":
            self.instructions = f"{self.instructions}\n\n{other.instructions}".strip()
        return self

    def on(self, *types: str) -> Callable[[F], F]:
        """Run a function on the worker for each event of these types, at least once an event."""
        for kind in types or ("",):
            if kind not in EVENT_TYPES:
                hint = did_you_mean(str(kind), EVENT_TYPES) or f" The types are: {', '.join(EVENT_TYPES)}."
                raise ToolDefinitionError(f"tools.on: no event has the type {kind!r}.{hint}")

        def declare(function: F) -> F:
            refuse_generator(function, f"The listener {name_of(function)!r}")
            self._listeners.append((frozenset(types), function))
            return function

        return declare

    def lifespan(self, context: Lifespan) -> Lifespan:
        """Declare an async context manager that each worker holds open while it runs.

        What it yields is `ctx.deps` for this toolbox's tools.
        """
        self._lifespans.append(context)
        self._own_lifespans.append(context)
        return context

    def check(
        self,
        plan: Plan | Mapping[str, Any],
        *,
        actor: Actor | None = None,
        playbooks: str | os.PathLike[str] | None = None,
    ) -> Report:
        """Find everything that is surely wrong with a plan. Roles are checked only when an actor is given.

        `playbooks` is the folder of the playbooks that its steps name.
        """
        return check(plan, self.specs(), actor=actor, playbooks=playbooks)

    def specs(self) -> dict[str, ToolSpec]:
        return {name: tool.spec for name, tool in self._tools.items()}

    def get(self, name: str) -> Tool[..., Any] | None:
        return self._tools.get(name)

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools.values())

    def __repr__(self) -> str:
        return f"<Toolbox {self.name!r} with {len(self._tools)} tools>"


def listeners_of(tools: Toolbox, kind: str) -> dict[str, Function]:
    """The listeners to a type of event, under names that are the same on every worker."""
    found, seen = {}, Counter[str]()
    for types, function in tools._listeners:
        seen[name := name_of(function)] += 1
        if kind in types:
            found[name if seen[name] == 1 else f"{name} ({seen[name]})"] = function
    return found


def lifespans_of(tools: Toolbox) -> list[Lifespan]:
    return list(tools._lifespans)


def deps_of(tools: Toolbox, yielded: Mapping[Lifespan, Any], given: Any) -> dict[str, Any]:
    """For each tool, what the worker was given, or else what the nearest lifespan has yielded."""
    if given is not None:
        return dict.fromkeys(tools._tools, given)
    return {
        name: next((yielded[one] for scope in scopes for one in scope if yielded.get(one) is not None), None)
        for name, scopes in tools._scopes.items()
    }
