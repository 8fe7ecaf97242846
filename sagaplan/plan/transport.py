"""A plan on its way from a client to a worker."""

from typing import Any

from sagaplan.plan.loader import from_data
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import source_of, with_source
from sagaplan.plan.source import Plain, Source


def pack(plan: Plan) -> dict[str, Any]:
    """Return the plan as JSON, or raise InvalidPlan if it is not JSON or is past a limit.

    Lines are left behind, so that a new comment does not make it another plan.
    """
    plan = from_data(Plan, plan).whole()
    plain = sorted(source_of(plan).plain.items(), key=repr)
    packed: dict[str, Any] = {"plan": plan.document()}
    if plain:
        packed["plain"] = [[list(place), value, text] for place, (value, text) in plain]
    return packed


def unpack(packed: dict[str, Any]) -> Plan:
    plain = {tuple(place): Plain(value, text) for place, value, text in packed.get("plain", [])}
    return with_source(from_data(Plan, packed.get("plan")).whole(), Source(plain=plain))
