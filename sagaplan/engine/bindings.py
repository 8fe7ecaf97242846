"""What the names in a step's references stand for, and the `Evaluate` commands that say so.

A name is looked for among the steps beside the step, then among the variables of the block around it, then
beside that block, and so on out to the root. A playbook's steps see nothing from outside but its inputs.
"""

from collections.abc import Collection, Iterator
from typing import Any

from sagaplan.engine.commands import Evaluate
from sagaplan.engine.ids import CallPath
from sagaplan.engine.machine import NodeStatus
from sagaplan.engine.nodes import for_each, outcomes
from sagaplan.engine.nodes.state import ForEach, Node
from sagaplan.engine.state import RunState, Scope
from sagaplan.engine.values import Value
from sagaplan.plan.expr.environment import INPUTS, PREVIOUS
from sagaplan.plan.expr.references import Reference
from sagaplan.plan.parts import names_in


def _visible_from(run: RunState, scope: Scope) -> Iterator[Scope]:
    for one in [scope, *(run.scopes_around(scope.block) if scope.block else ())]:
        yield one
        if run.body_of(one).closed:
            return


def scope_with(run: RunState, scope: Scope, step: str) -> Scope:
    """The scope that has the step which this name means in `scope`."""
    return next(one for one in _visible_from(run, scope) if step in one.steps)


def _lookup(run: RunState, scope: Scope, name: str) -> Scope | tuple[Value, str] | None:
    """The scope that has a step of this name, or a block's arguments and the key that has this variable."""
    for one in _visible_from(run, scope):
        if name in one.steps:
            return one
        if one.block:
            block = run.nodes[one.block.id]
            defined = {INPUTS: INPUTS} if run.body_of(one).closed else run.step_of(block).variables
            if name in defined and block.args:
                return block.args, defined[name]
    return None


def _bindings(
    run: RunState, scope: Scope, references: list[Reference], known: Collection[str] = ()
) -> dict[str, Any]:
    """The fields of an `Evaluate` that give these references their values, except for the `known` names."""
    results, variables = {}, {}
    for name in (name for name in names_in(references) if name not in known):
        found = _lookup(run, scope, name)
        if isinstance(found, tuple):
            variables[name] = found
        elif found and found.steps[name].has_result:
            results[name] = found.path_of(name).id

    def ids(steps: Iterator[str]) -> dict[str, str]:
        # A revision may have left out a step that has not started.
        found = {name: _lookup(run, scope, name) for name in steps}
        return {name: one.path_of(name).id for name, one in found.items() if isinstance(one, Scope)}

    reads_clock = any(reference.reads_clock for reference in references)
    return {
        "results": results,
        "variables": variables,
        "failures": ids(name for reference in references for name in reference.failures_read),
        "callbacks": ids(name for reference in references for name in reference.callbacks),
        "clock": (run.now, run.options.timezone) if reads_clock else None,
    }


def for_node(run: RunState, node: Node) -> Evaluate:
    """The evaluation that a node's status calls for."""
    step, scope, path = run.step_of(node), run.scope_of(node), node.path
    whole = node.detail if isinstance(node.detail, ForEach) else None
    # A block does not wait for the large results that only its inner steps read.
    flat = scope is run.root and not step.bodies
    have = [need for need in step.needs if flat and scope.steps[need].has_result]
    if whole and node.status is NodeStatus.GATHERING:
        return Evaluate(call=node.id, step=step.id, have=have, part="gather", count=whole.count)
    own = [] if whole and not step.repeat_while else [*step.variables, step.id]
    fields = _bindings(run, scope, step.references, {*have, *own})
    fields |= {"call": node.id, "step": step.id, "have": have}
    if rounds := step.repeat_while and (whole.count if whole else path.index):
        fields["results"][PREVIOUS] = path.for_item(rounds - 1).id
    fields["comparisons"] = comparisons(run, path)
    if whole and step.repeat_while:
        return Evaluate(part="repeat", **fields)
    if whole:
        return Evaluate(part="list", items=whole.unfinished, count=whole.count, **fields)
    loop = for_each.loop_of(run, path.step_id)
    fields |= {"items": loop.items if loop else None, "index": path.index}
    if node.status is NodeStatus.CHECKING:
        return Evaluate(part="until", own=node.result, **fields)
    if node.variant:
        fallback = outcomes.fallbacks(run, step)[node.variant - 1]
        return Evaluate(part="fallback", same_args=bool(fallback.tool) and fallback.args is None, **fields)
    return Evaluate(part="call", **fields)


def comparisons(run: RunState, path: CallPath | None) -> Any:
    """The hints for a step's expressions, or with no path for those of the plan's `result`."""
    assert run.accepted
    return run.accepted.comparisons.get(path.name_in_plan if path else "")


def for_result(run: RunState, scope: Scope) -> Evaluate:
    body, block = run.body_of(scope), scope.block
    references = body.result_references
    if block is None:
        have = [name for name in body.result_needs() if scope.steps[name].has_result]
        fields = _bindings(run, scope, references, have)
        return Evaluate(part="result", have=have, comparisons=comparisons(run, None), **fields)
    fields = _bindings(run, scope, references)
    if body.result is None:
        done = (name for name, step in scope.steps.items() if step.has_result)
        fields["results"] = {name: scope.path_of(name).id for name in done}
    return Evaluate(
        call=block.id,
        step=block.step,
        part="result",
        comparisons=comparisons(run, block),
        scope=scope.id,
        scopes=[scope.id, *run.scope_ids_around(block)] if scope.has_writes else [],
        **fields,
    )
