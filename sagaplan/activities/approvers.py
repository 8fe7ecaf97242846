"""Working out from a call's data who may decide on it."""

from collections.abc import Iterable, Set
from typing import Any

from sagaplan.activities.attempts import Attempt
from sagaplan.activities.large_values import in_thread_if_large
from sagaplan.activities.services import WAIT_SECONDS, Services
from sagaplan.activities.tool_compat import ToolChanged
from sagaplan.engine.commands import Prepare
from sagaplan.engine.decisions import person_key
from sagaplan.engine.values import Named
from sagaplan.plan import limits
from sagaplan.plan.jsondata import clean
from sagaplan.tools.tool import Tool

_MOST_NAMES = 50
_LONGEST_NAME = 200


async def of_call(
    services: Services, tool: Tool[..., Any], command: Prepare, args: dict[str, Any]
) -> Named | None:
    """Ask the `by` of the tool's approval. A fault is handed on, because the call may need no approval."""
    if not (command.policy.gate and command.policy.gate.named):
        return None
    if (job := await in_thread_if_large(args, lambda: tool.approvers_job(clean(args)))) is None:
        raise ToolChanged(tool.name, "no longer has an approval that names its approvers")
    timeout = min(command.attempt_policy.timeout, WAIT_SECONDS)
    ending = await Attempt(job, timeout, services.store, _as_named, limits.RESULT_BYTES).ending()
    if ending.error:
        return Named(fault=f"The approval's `by` failed: {ending.error.message}")
    return Named.model_validate(ending.value and ending.value.data)


def _as_named(returned: Any) -> dict[str, Any]:
    if isinstance(returned, str | dict) or not isinstance(returned, Iterable):
        returned = [returned]
    return _checked({"by": sorted(returned) if isinstance(returned, Set) else list(returned)}).model_dump()


def of_question(question: dict[str, Any]) -> Named | None:
    """The `by` and `roles` of an `ask`, with their references filled in."""
    filled: dict[str, Any] = {key: question[key] for key in ("by", "roles") if key in question}
    return _checked(filled) if filled else None


def _checked(given: dict[str, Any]) -> Named:
    """Each key has a list, of names or of lists of names."""
    found: dict[str, Any] = {}
    for key, parts in given.items():
        names = [name for part in parts for name in (part if isinstance(part, list) else [part])]
        if wrong := [name for name in names if not _is_name(name)]:
            return Named(fault=f"`{key}` gave {wrong[0]!r:.80}, which is not a name.")
        distinct: dict[str, str] = {}
        for name in names:
            distinct.setdefault(person_key(name) if key == "by" else name, name.strip())
        if not 1 <= len(distinct) <= _MOST_NAMES:
            return Named(
                fault=f"`{key}` must give from 1 to {_MOST_NAMES} names, and gave {len(distinct):,}."
            )
        found[key] = list(distinct.values())
    return Named(**found)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= _LONGEST_NAME
