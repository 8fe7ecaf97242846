"""What connectors share: their name as a prefix, and tool options given as data."""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from sagaplan.connectors.config import ApprovalConfig, ToolConfig
from sagaplan.connectors.tables import BadConfig
from sagaplan.errors import SagaplanError
from sagaplan.plan.expr.conditions import first_false, parse_condition
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.expr.references import Reference, Unparsable
from sagaplan.plan.policy import Retry
from sagaplan.plan.problems import did_you_mean
from sagaplan.tools.options import Approval, Breaker
from sagaplan.tools.toolbox import Toolbox

C = TypeVar("C", bound=ToolConfig)

_AS_GIVEN = ("timeout", "roles", "requires", "fallback", "queue", "concurrency", "inline", "idempotent")


class OutcomeUnknown(SagaplanError):
    """Unlike a ToolError, this does not say that the write had no effect."""

    code = "TOOL_FAILED"


def place_of(kind: str, name: str) -> str:
    """The connector's table in sagaplan.toml, by which messages name it."""
    if not re.fullmatch(r"\w[\w-]{0,39}", name) or name == "sagaplan":
        raise BadConfig(
            f"{kind}: {name!r} cannot go before a tool's name. Choose a short word, such as 'git'."
        )
    return kind if name == kind else f"{kind}.{name}"


def prefixed(name: str, tools: Toolbox) -> Toolbox:
    return Toolbox(name).include(tools, prefix=name)


def matching(patterns: Iterable[str], names: Collection[str], place: str) -> set[str]:
    """The names that any pattern matches. One that matches nothing is a slip, and may have been a gate."""
    found: set[str] = set()
    for pattern in patterns:
        matched = {name for name in names if fnmatchcase(name, pattern)}
        if not matched:
            hint = did_you_mean(pattern, names) or f" The tools are: {', '.join(names)}."
            raise BadConfig(f"{place}: no tool is named {pattern!r}.{hint}")
        found |= matched
    return found


def settings_by_tool(given: Mapping[str, C], names: Collection[str], blank: C, place: str) -> dict[str, C]:
    """Lay the tables that match each tool over one another: patterns in order, then the tool's own."""
    matching(given, names, f"{place}.tools")
    merged = dict.fromkeys(names, blank)
    for pattern in sorted(given, key=lambda pattern: pattern in names):
        changes = {key: value for key, value in given[pattern] if value is not None}
        for name in matching([pattern], names, place):
            merged[name] = merged[name].model_copy(update=changes)
    return merged


def options_of(config: ToolConfig, place: str) -> dict[str, Any]:
    options = {key: value for key, value in config if key in _AS_GIVEN and value is not None}
    if config.retry:
        options["retry"] = Retry(**dict(config.retry))
    if config.breaker:
        options["breaker"] = Breaker(**dict(config.breaker))
    if config.approval:
        options["approval"] = config.approval.required and _approval(
            config.approval, f"{place}.approval.when"
        )
    return options


def options_by_tool(
    given: Mapping[str, ToolConfig], names: Collection[str], place: str
) -> dict[str, dict[str, Any]]:
    merged = settings_by_tool(given, names, ToolConfig(), place)
    return {name: options_of(config, f"{place}.tools.{name}") for name, config in merged.items()}


def _approval(config: ApprovalConfig, place: str) -> Approval:
    try:
        for condition in config.when:
            hold_roots(parse_condition(condition).references, ["args"], place)
    except Unparsable as error:
        raise BadConfig(f"{place}: {error}") from None

    def needed(args: dict[str, Any]) -> bool:
        return first_false(config.when, Environment(variables={"args": args})) is None

    return Approval(
        when=needed if config.when else None, expires=config.expires, quorum=config.quorum, roles=config.roles
    )


def hold_roots(references: Iterable[Reference], roots: Collection[str], place: str) -> None:
    for reference in references:
        for path in reference.paths:
            if path.root not in roots:
                raise BadConfig(f"{place}: ${{{path}}} means nothing here. Start with {' or '.join(roots)}.")
