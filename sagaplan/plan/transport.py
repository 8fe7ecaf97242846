"""Converts a plan to and from the JSON that a client sends to a worker."""

from typing import Any

from sagaplan.plan.loader import from_data
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import source_of, with_source
from sagaplan.plan.source import PlainScalar, Source


def pack(plan: Plan) -> dict[str, Any]:
    """Return the plan as JSON, or raise InvalidPlan if it is not JSON or is over a limit.

    Line numbers are left out, so that adding a comment to the file does not make it a different plan.
    """
    plan = from_data(Plan, plan).plan_or_raise()
    plain_scalars = sorted(source_of(plan).plain_scalars.items(), key=repr)
    packed: dict[str, Any] = {"plan": plan.document()}
    if plain_scalars:
        packed["plain"] = [[list(place), value, text] for place, (value, text) in plain_scalars]
    return packed


def unpack(packed: dict[str, Any]) -> Plan:
    plain_scalars = {tuple(place): PlainScalar(value, text) for place, value, text in packed.get("plain", [])}
    return with_source(
        from_data(Plan, packed.get("plan")).plan_or_raise(), Source(plain_scalars=plain_scalars)
    )
