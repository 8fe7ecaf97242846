"""Checking a run's plan on the worker, and copying the tools' policies into it."""

import asyncio
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from sagaplan.activities.callbacks import require_address
from sagaplan.activities.large_values import in_thread
from sagaplan.activities.services import Services, log
from sagaplan.activities.tool_compat import ToolChanged
from sagaplan.engine.accepted import AcceptedPlan, Inheritance, KeptCalls
from sagaplan.engine.commands import AcceptPlan, Outcome, PlannerResult
from sagaplan.engine.events import EVENT_TYPES
from sagaplan.messages import RunRef
from sagaplan.plan.check import CheckOptions, check_stored
from sagaplan.plan.check.cache import check_packed
from sagaplan.plan.check.comparison_hints import comparison_hints
from sagaplan.plan.check.inputs import bind_inputs
from sagaplan.plan.expr.values import Hints
from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Policy
from sagaplan.plan.sealed import has_sealed
from sagaplan.secrets.given import seal_inputs
from sagaplan.store import blobs, retries, runs, secrets
from sagaplan.tools.toolbox import Toolbox, listeners_of


async def accept(services: Services, run: RunRef, command: AcceptPlan) -> Outcome:
    row = await services.store.read(runs.get, run.id)
    earlier = await services.store.read(retries.planned_ancestor, row) if row.lineage else None
    specs = services.tools.specs()
    options = CheckOptions(
        actor=row.options.actor, review=row.options.review, playbooks=services.planner.playbooks.folder
    )
    if earlier is None:
        assert row.plan
        plan = await asyncio.to_thread(check_packed, row.plan, specs, **options)
        source, given = "given", row.inputs
    else:
        revision = earlier[1]
        stored = Plan.model_validate(await services.store.read(blobs.opened, revision.plan))
        plan = (await asyncio.to_thread(check_stored, stored, specs, **options)).accepted()
        source, given = revision.source, await services.store.read(blobs.opened, revision.inputs)
    inputs = given if earlier else await in_thread(given, lambda: bind_inputs(plan, given))
    inheritance = await services.store.write(retries.inherit, row, *earlier) if earlier else None
    return await accept_checked(services, run, plan, inputs, source, inheritance)


async def seal_drafted_inputs(services: Services, row: runs.RunRow, plan: Plan) -> dict[str, Any]:
    """Validate and seal the secret inputs of a goal's run, whose client may not have known the plan."""
    vault = secrets.vault_of(services.settings, services.store, row.id)
    sealed = await asyncio.to_thread(seal_inputs, vault, plan, row.inputs)
    if sealed != row.inputs:
        log.warning(
            "Run %s was given a secret input as plain text, which was stored until now. "
            "Give it as a SecretStr, or connect the client with its playbooks.",
            row.id,
        )
        await services.store.write(runs.amend, row.id, inputs=sealed)
    return {name: value for name, value in sealed.items() if has_sealed(value)}


async def accept_checked(
    services: Services,
    run: RunRef,
    plan: Plan,
    inputs: dict[str, Any],
    source: str,
    inheritance: Inheritance | None = None,
    dropped: Sequence[str] = (),
) -> PlannerResult:
    """Store a plan that has passed the check, and hand it to the engine."""

    def examine() -> dict[str, Hints]:
        require_address(services.settings, plan)
        return comparison_hints(plan, services.tools.specs())

    comparisons = await asyncio.to_thread(examine)

    def keep(connection: Connection) -> AcceptedPlan:
        policies = _policies(plan, services.tools, inheritance.kept if inheritance else [])
        runs.note_policies(connection, run.id, policies)
        secrets.note_schemas(connection, run.id, map(services.tools.specs().__getitem__, policies))
        return AcceptedPlan(
            plan=plan,
            stored=blobs.keep(connection, run.id, plan.document(), inline=0),
            inputs=blobs.keep(connection, run.id, inputs),
            policies=policies,
            source=source,
            listens=[kind for kind in EVENT_TYPES if listeners_of(services.tools, kind)],
            inheritance=inheritance,
            dropped=list(dropped),
            comparisons=comparisons,
        )

    return PlannerResult(action="replan", accepted=await services.store.write(keep))


def _policies(plan: Plan, tools: Toolbox, kept: list[KeptCalls]) -> dict[str, Policy]:
    policies = {name: spec.policy for name, spec in tools.specs().items()}
    used = [one.tool for one in kept if one.salt]
    for gone in (name for name in used if name not in policies):
        raise ToolChanged(str(gone), "has left this worker's toolbox")
    for step in walk(plan.steps):
        fallback = policies[step.tool].fallback if step.tool in policies else None
        used += [step.tool, fallback, step.fallback.tool if step.fallback else None, *step.tools]
    return {name: policies[name] for name in used if name in policies}
