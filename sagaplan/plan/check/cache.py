"""The plans that passed the check lately. Programs start one plan often, and workers check it again."""

import json
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, Unpack

from sagaplan.plan.check import CheckOptions, check
from sagaplan.plan.check.playbooks import names_playbooks
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import source_of, with_source
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.source import Source
from sagaplan.plan.transport import unpack

_PLANS = 64
_LONGEST_CHARACTERS = 32_000

_passed: OrderedDict[Hashable, tuple[Plan, list[ToolSpec]]] = OrderedDict()
"""A key has the identities of the tools. Keeping the tools here stops others from being given those."""
_lock = threading.Lock()


def check_packed(
    packed: dict[str, Any],
    tools: Mapping[str, ToolSpec],
    written: Plan | None = None,
    **options: Unpack[CheckOptions],
) -> Plan:
    """Return the plan as it would run, or raise InvalidPlan. Callers share it, and must not change it.

    `written` is the plan that was packed, for whoever has it. Problems then have its line numbers.
    """
    text, specs = json.dumps(packed), list(tools.values())
    key = (text, options.get("actor"), options.get("review"), *map(id, specs))
    with _lock:
        if found := _passed.get(key):
            _passed.move_to_end(key)
            return with_source(found[0], Source(source_of(written).lines) if written else Source())
    plan = written or unpack(packed)
    checked = check(plan, tools, **options).accepted()
    # A playbook's file may change at any time.
    if len(text) <= _LONGEST_CHARACTERS and not names_playbooks(plan):
        with _lock:
            _passed[key] = (checked, specs)
            if len(_passed) > _PLANS:
                _passed.popitem(last=False)
    return checked
