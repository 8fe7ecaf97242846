"""A plan on its way from a client to a worker."""

from typing import Any

from sagaplan.plan.model import Plan


def pack(plan: Plan) -> dict[str, Any]:
    return {"plan": plan.document()}


def unpack(packed: dict[str, Any]) -> Plan:
    return Plan.model_validate(packed["plan"])
