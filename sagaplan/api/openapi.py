"""The OpenAPI document. Generated clients name their classes after its schemas, so those names are kept."""

from typing import Any

_RELEASED_NAMES = {
    "ApprovalBody": "Consent",
    "ApprovalPolicy": "Gate",
    "AttemptPolicy": "Patience",
    "CallPreview": "CallOutline",
    "CompensationPolicy": "Undo",
    "DryRun": "Outline",
    "RetryBody": "Retrial",
    "SignalResult": "Finding",
    "StepPreview": "StepOutline",
}
"""Maps the name of each class to the name of its schema in the released document."""

_EXAMPLES = {
    "/v1/runs": {"goal": "checkout is slow", "id": "slow-1"},
    "/v1/runs/{run}/approve": {"request": "REQUEST_ID", "reason": "The order is genuine."},
    "/v1/runs/{run}/edit": {"request": "REQUEST_ID", "args": {"cents": 9000}},
    "/v1/runs/{run}/reject": {"request": "REQUEST_ID", "reason": "The amount is wrong."},
    "/v1/runs/{run}/answer": {"request": "REQUEST_ID", "value": "yes"},
    "/v1/runs/{run}/send": {"step": "shipped", "value": {"parcels": 2}},
    "/v1/runs/{run}/resolve": {"step": "charge", "action": "done", "reason": "It is on the statement."},
    "/v1/runs/{run}/cancel": {"reason": "The customer withdrew."},
    "/v1/runs/{run}/retry": {"id": "slow-2"},
    "/v1/runs/{run}/forecast": {"choice": "cancel"},
    "/v1/approvals/history": {"requests": [["slow-1", "REQUEST_ID"]]},
    "/v1/schedules": {"name": "nightly", "cron": "0 2 * * *", "goal": "reconcile the payments"},
    "/v1/check": {"plan": {"steps": [{"id": "pause", "wait": "5s"}]}},
    "/v1/chat/completions": {"model": "shop", "messages": [{"role": "user", "content": "checkout is slow"}]},
}
"""A body for each route that takes one."""

_PREFIX = "#/components/schemas/"


def with_released_names(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy in which each schema, and each reference to it, has the name it was released under."""
    renamed: dict[str, Any] = _rename_references(document)
    schemas = renamed["components"]["schemas"]
    for name, released in _RELEASED_NAMES.items():
        schemas[released] = schemas.pop(name) | {"title": released}
    renamed["components"]["schemas"] = dict(sorted(schemas.items()))
    return renamed


def with_examples(document: dict[str, Any]) -> dict[str, Any]:
    for path, example in _EXAMPLES.items():
        document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"] = example
    return document


def _rename_references(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _rename_references(inner) for key, inner in part.items()}
    if isinstance(part, list):
        return [_rename_references(inner) for inner in part]
    if isinstance(part, str) and (released := _RELEASED_NAMES.get(part.removeprefix(_PREFIX))):
        return _PREFIX + released if part.startswith(_PREFIX) else part
    return part
