"""Sealing what people give a run: its inputs, an approver's edits, and results given by hand."""

from collections.abc import Mapping
from typing import Any

from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.check.secret_types import holds_secret, replace_secrets, secrets_of_input
from sagaplan.plan.check.types import Type
from sagaplan.plan.expr.environment import INPUTS
from sagaplan.plan.model import Plan
from sagaplan.plan.sealed import SecretMisused, has_mask, has_sealed, masked
from sagaplan.plan.source import Place, format_place
from sagaplan.secrets.vault import Vault, refuse_mask


def seal_inputs(vault: Vault, plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Seal the inputs that the plan declares secret. They are validated first, while they are open."""
    sealed = dict(given)
    for name in (name for name in plan.inputs if name in given):
        declared = secrets_of_input(plan.inputs[name])
        if holds_secret(declared) or has_sealed(given[name]):
            value = vault.open_declared(given[name], declared, (INPUTS, name))
            only = plan.model_copy(update={"inputs": {name: plan.inputs[name]}})
            sealed[name] = vault.seal_declared(bind_inputs(only, {name: value})[name], declared)
    return sealed


def seal_typed(vault: Vault, value: Any, declared: Type) -> Any:
    """Seal an edit or a result. It is recorded even if it is refused, so what does not fit is sealed too."""
    return vault.seal_declared(replace_secrets(value, declared, refuse_mask), declared, misfits=True)


def with_masks_undone(edited: Any, before: Any, place: Place = ()) -> Any:
    """Put the old secrets back wherever an edit has left the asterisks that stood for them."""
    if not has_sealed(before) or not has_mask(edited):
        return edited
    if edited == masked(before):
        return before
    if isinstance(edited, dict) and isinstance(before, dict):
        return {
            key: with_masks_undone(inner, before.get(key), (*place, key)) for key, inner in edited.items()
        }
    if isinstance(edited, list) and isinstance(before, list):
        return _list_with_masks_undone(edited, before, place)
    return edited


def _list_with_masks_undone(edited: list[Any], before: list[Any], place: Place) -> list[Any]:
    """Items may have been moved or removed, so a position alone does not say whose secret a mask is."""
    shown = masked(before)
    in_place = (
        len(edited) == len(shown) and sum(new != old for new, old in zip(edited, shown, strict=True)) == 1
    )
    undone = []
    for index, item in enumerate(edited):
        if has_mask(item):
            if not in_place and shown.count(item) != 1:
                raise SecretMisused(
                    f"{format_place((*place, index))}: the list has changed too much to tell which secret "
                    "the asterisks stand for. Change one item at a time, or give the secret itself."
                )
            item = with_masks_undone(item, before[index if in_place else shown.index(item)], (*place, index))
        undone.append(item)
    return undone
