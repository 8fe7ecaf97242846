"""What the connectors share: prefixing tools with the connector's name, and reading tool options."""

import asyncio
import re
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from sagaplan.connectors.config import ApprovalConfig, ToolConfig
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import SagaplanError, ToolDefinitionError
from sagaplan.plan.expr.conditions import first_false, parse_condition
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import ExpressionSyntaxError, Reference, references_in, resolve
from sagaplan.plan.jsondata import shorten
from sagaplan.plan.policy import Retry
from sagaplan.plan.problems import did_you_mean
from sagaplan.tools.options import Approval, Breaker
from sagaplan.tools.toolbox import Toolbox

C = TypeVar("C", bound=ToolConfig)
T = TypeVar("T")

_PASSTHROUGH_OPTIONS = (
    "timeout",
    "roles",
    "requires",
    "fallback",
    "queue",
    "concurrency",
    "rate",
    "inline",
    "idempotent",
)


class OutcomeUnknown(SagaplanError):
    """A failure after which the write may have taken effect. A ToolError says that it did not."""

    code = "TOOL_FAILED"

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def config_location(kind: str, name: str) -> str:
    """Check a connector's name, and return its table in sagaplan.toml for use in error messages."""
    if not re.fullmatch(r"\w[\w-]{0,39}", name) or name == "sagaplan":
        raise BadConfig(
            f"{kind}: {name!r} cannot be the prefix of a tool's name. Choose a short word, such as 'git'."
        )
    return kind if name == kind else f"{kind}.{name}"


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine while tools are declared, whether or not the caller is inside an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def printable(text: str) -> str:
    """Make another party's text safe for a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def prefixed(name: str, tools: Toolbox) -> Toolbox:
    return Toolbox(name).include(tools, prefix=name)


def matching(patterns: Iterable[str], names: Collection[str], location: str) -> set[str]:
    """Return the names that any of the patterns match.

    A pattern that matches nothing is an error, because it is a mistake and may have been meant to require
    approval.
    """
    found: set[str] = set()
    for pattern in patterns:
        matched = {name for name in names if fnmatchcase(name, pattern)}
        if not matched:
            hint = did_you_mean(pattern, names) or f" The tools are: {shorten(', '.join(names), 1000)}."
            raise BadConfig(f"{location}: no tool is named {pattern!r}.{hint}")
        found |= matched
    return found


def settings_by_tool(
    tables: Mapping[str, C], names: Collection[str], default: C, location: str
) -> dict[str, C]:
    """Merge the tables that match each tool: first the patterns in order, then the tool's own table."""
    matching(tables, names, f"{location}.tools")
    merged = dict.fromkeys(names, default)
    for pattern in sorted(tables, key=lambda pattern: pattern in names):
        changes = {key: value for key, value in tables[pattern] if value is not None}
        for name in matching([pattern], names, location):
            merged[name] = merged[name].model_copy(update=changes)
    return merged


def options_of(config: ToolConfig, location: str) -> dict[str, Any]:
    """Convert a tool's settings into keyword arguments for declaring the tool."""
    options = {key: value for key, value in config if key in _PASSTHROUGH_OPTIONS and value is not None}
    if config.retry:
        options["retry"] = Retry(**dict(config.retry))
    if config.breaker:
        options["breaker"] = Breaker(**dict(config.breaker))
    if config.approval:
        options["approval"] = config.approval.required and _approval(config.approval, f"{location}.approval")
    return options


def options_by_tool(
    tables: Mapping[str, ToolConfig], names: Collection[str], location: str
) -> dict[str, dict[str, Any]]:
    merged = settings_by_tool(tables, names, ToolConfig(), location)
    return {name: options_of(config, f"{location}.tools.{name}") for name, config in merged.items()}


def _approval(config: ApprovalConfig, location: str) -> Approval:
    try:
        for condition in config.when:
            check_reference_roots(parse_condition(condition).references, ["args"], f"{location}.when")
    except ExpressionSyntaxError as error:
        raise BadConfig(f"{location}.when: {error}") from None

    def needed(args: dict[str, Any]) -> bool:
        return first_false(config.when, Environment(variables={"args": args})) is None

    try:
        return Approval(
            when=needed if config.when else None,
            by=_approvers(config.by, f"{location}.by"),
            **config.model_dump(exclude={"required", "when", "by"}),
        )
    except ToolDefinitionError as error:
        raise BadConfig(f"{location}: {error}") from None


def _approvers(by: list[str] | None, location: str) -> Callable[[dict[str, Any]], Any] | list[str] | None:
    """Return the names, or a function that gives them for a call's arguments if they hold references."""
    try:
        references = list(references_in(by))
    except ExpressionSyntaxError as error:
        raise BadConfig(f"{location}: {error}") from None
    check_reference_roots(references, ["args"], location)

    def names(args: dict[str, Any]) -> list[Any]:
        values = resolve(by, Environment(variables={"args": args}))
        return [name for value in values for name in (value if isinstance(value, list) else [value])]

    return names if references else by


def check_reference_roots(references: Iterable[Reference], roots: Collection[str], location: str) -> None:
    """Raise if a reference starts with a name that is not in `roots`."""
    for reference in references:
        if reference.reads_clock or reference.failures_read or reference.callbacks:
            raise BadConfig(
                f"{location}: now, today, failures and callback_url work only in a plan. "
                f"Remove them from ${{{reference.text}}}."
            )
        for path in reference.paths:
            if path.root not in roots:
                raise BadConfig(
                    f"{location}: ${{{path}}} means nothing here. Start with {' or '.join(roots)}."
                )
