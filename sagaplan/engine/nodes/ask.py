"""An `ask` step. Its request is opened and decided like an approval, and the answer is its result."""

from sagaplan.engine.commands import ValidateAnswer
from sagaplan.engine.decisions import Decision
from sagaplan.engine.nodes.state import Node
from sagaplan.engine.state import RunState
from sagaplan.plan.checked import AskStep
from sagaplan.plan.policy import ApprovalPolicy


def who_may_answer(run: RunState, node: Node) -> ApprovalPolicy:
    step = run.step_of(node)
    assert isinstance(step, AskStep)
    roles = node.named.roles if node.named and node.named.roles else step.plain_roles
    return ApprovalPolicy(roles=tuple(roles), expires=step.timeout)


def validation(node: Node, decision: Decision) -> ValidateAnswer:
    assert node.args
    return ValidateAnswer(call=node.id, question=node.args, given=decision.value)
