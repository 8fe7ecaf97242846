"""What the engine asks for, and what it is told. Every command gets exactly one outcome."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, field_serializer

from sagaplan.engine.accepted import AcceptedPlan
from sagaplan.engine.ids import LOCKS, RUN, CallPath
from sagaplan.engine.values import Failure, Named, Value
from sagaplan.plan.parts import added
from sagaplan.plan.policy import AttemptPolicy, Policy

HEAVY = 16
"""The weight of a command that carries a person's input, which may be as large as sixteen inline values."""

ResolvedAs = Literal["done", "no_effect", "undone", "given_up", "undo_given_up"]


class ToolChange(BaseModel, frozen=True):
    """The worker's toolbox cannot serve the call as it was planned."""

    policy: Policy | None = None
    """The tool's present policy, if the call can start over under that."""


class Outcome(BaseModel, frozen=True):
    status: Literal["done", "skipped", "failed", "unknown", "again", "stopped"] = "done"
    """`failed` had no effect; `unknown` may have had one; `again` did not get to start, so ask again."""
    value: Value | None = None
    error: Failure | None = None
    attempts: int = 0
    recorded: int | None = None
    """For the workflow: the id of the latest event that the worker knows to be stored."""
    change: ToolChange | None = added(None)
    retry_after: float | None = added(None)
    """For the workflow: the seconds that the tool asked to wait before its next attempt."""
    waited: float = added(0.0)
    """The seconds for which a turn or a read has waited for a model's server."""
    pause: bool = added(False)
    """It failed for a fault that may pass, so a person should decide before anything is rolled back."""

    @property
    def failure(self) -> Failure:
        return self.error or Failure(code="STOPPED", message="It was stopped before it ended.")


class Evaluated(Outcome, frozen=True):
    reason: str = ""
    """Which condition was false."""
    cleared: bool = False
    """`when` and `assert` held, whatever happened afterwards."""
    count: int = 0
    """The length of a `for_each` list."""
    locks: list[str] = added([])
    """The names in the step's `lock`."""


class Prepared(Outcome, frozen=True):
    """`value` holds the final arguments."""

    prepared: Value | None = None
    digest: str = ""
    gated: bool = False
    settled: bool = False
    """The ledger already has this write, as after a reset. Nothing will run, so nobody is asked."""
    given: Value | None = added(None)
    """What the plan and any edits gave, before validation and defaults."""
    defaults: list[str] = added([])
    """The paths of the final arguments that are defaults."""
    named: Named | None = added(None)


class Resolved(Outcome, frozen=True):
    overruled: bool = added(False)
    """The ledger has since recorded a success that the person did not know of. `value` is its result."""


class PlannerResult(Outcome, frozen=True):
    """The answer to `AcceptPlan` and `CallPlanner`. Giving up is `status="failed"` with an error.

    - `replan`: `accepted` is the whole plan, that is, the started steps unchanged and then the new ones.
    - `respond`: `value` is the run's result.
    - `continue`: nothing changes. After a failure the engine takes it as giving up.
    """

    action: Literal["replan", "respond", "continue"] = "continue"
    accepted: AcceptedPlan | None = None


class TaskCall(BaseModel, frozen=True):
    tool: str
    args: Value


class Turn(Outcome, frozen=True):
    """The answer to `RunModelTurn`: the task's result in `value`, or up to sixteen `calls` to make first.

    The n-th call (from 1) of turn t is recorded under the id `call/t.n`, with its result or error,
    before the next `RunModelTurn`. With neither `value` nor `calls`, the next turn follows at once.
    """

    calls: list[TaskCall] = []


class _Command(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    answer: ClassVar[type[Outcome]] = Outcome
    call: str = RUN

    @property
    def weight(self) -> int:
        return 1

    @property
    def in_ledger(self) -> bool:
        """Only the write ledger may say how this ended."""
        return False

    @property
    def attempts_spent(self) -> int:
        """Attempts made under earlier commands, where the ledger does not count them."""
        return 0


class AcceptPlan(_Command, frozen=True):
    """Check the plan that the run was given."""

    answer = PlannerResult
    kind: Literal["accept"] = "accept"


class CallPlanner(_Command, frozen=True):
    """Ask the planner. No call is running, and the store has every event so far."""

    answer = PlannerResult
    kind: Literal["consult"] = "consult"
    reason: Literal["draft", "failure", "reflect", "end", "outdated"]
    started: list[str] = []
    """Steps that a revision cannot replace."""
    failure: Failure | None = None
    feedback: str | None = None
    """Why a person rejected the latest plan."""
    may_replan: bool = True
    may_respond: bool = True
    reflects: list[str] = added([])
    """The `reflect` steps on whose results this call rules."""


class Evaluate(_Command, frozen=True):
    """Fill in a part of the plan from the results so far."""

    answer = Evaluated
    kind: Literal["evaluate"] = "evaluate"
    part: Literal["call", "fallback", "list", "gather", "until", "repeat", "result"]
    """`result` is that of the plan, or with a `scope` that of a block."""
    step: str = ""
    have: list[str] = []
    """The steps that it may read: those that it needs, and that have a result."""
    items: Value | None = None
    """The list of the `for_each`. For `list` in a retry, the items still to do, which the list must have."""
    index: int | None = None
    count: int = 0
    own: Value | None = None
    """For `until`, the latest result."""
    same_args: bool = False
    comparisons: Any = added(None)
    """The step's entry in `AcceptedPlan.comparisons`. A plan that release 0.1.0 accepted has none."""
    results: dict[str, str] = added({})
    """More results that it may read: by name, the id of the call that has each."""
    variables: dict[str, tuple[Value, str]] = added({})
    """What the blocks around it define: by name, a block's arguments and the key that has the value."""
    failures: dict[str, str] = added({})
    """By name, the ids of the steps that it passes to `failures`."""
    callbacks: dict[str, str] = added({})
    """By name, the ids of the steps that it passes to `callback_url`."""
    clock: tuple[float, str] | None = added(None)
    """The time and the time zone, if it reads them."""
    scope: str | None = added(None)
    scopes: list[str] = added([])
    """For the result of a block with writes, its scope and those around it. None may have rolled back."""

    @property
    def names(self) -> tuple[str, ...]:
        """The ids that lead to its step in the plan."""
        return CallPath.parse(self.call).names

    @property
    def reads(self) -> dict[str, str]:
        """By name, the id of each call whose result it may read."""
        return {name: name for name in self.have} | self.results

    @property
    def needs_store(self) -> bool:
        """Whether it must be carried out against the store, however small its values are."""
        values = (self.items, self.own, *(value for value, _ in self.variables.values()))
        large = any(value and value.handle for value in values)
        return large or self.part == "gather" or bool(self.failures or self.callbacks or self.scopes)


class ToolUse(_Command, frozen=True):
    tool: str
    policy: Policy
    key: str
    attempt_policy: AttemptPolicy = Field(alias="patience")

    @field_serializer("policy")
    def _without_defaults(self, policy: Policy) -> dict[str, Any]:
        return policy.model_dump(mode="json", exclude_defaults=True)


class Prepare(ToolUse, frozen=True):
    """Make a call's arguments final, run its `prepare`, and ask its gate whether it applies."""

    answer = Prepared
    kind: Literal["prepare"] = "prepare"
    args: Value
    edits: dict[str, Any] | None = None
    revision: int = added(0)

    @property
    def weight(self) -> int:
        return HEAVY if self.edits else 1


class Invoke(ToolUse, frozen=True):
    kind: Literal["invoke"] = "invoke"
    args: Value
    prepared: Value | None = None
    final: bool = False
    """The arguments went through `Prepare`, and the tool must get exactly these."""
    spent: int = 0
    """Attempts of a read that were made before an `again`."""
    waited: float = added(0.0)
    """The seconds for which a read has waited for a model's server."""
    order: int = 0
    """How many times a person has ordered a retry."""
    revision: int = 0
    variant: int = 0
    given: Value | None = added(None)
    """What the final arguments were made from. Those that release 0.1.0 prepared come without it."""
    withdrawn: bool = added(False)
    """Only say what became of the write, and do not begin it."""
    scopes: list[str] = added([])
    """The scopes of the blocks around a write. It is refused if one of them has begun to roll back."""

    @property
    def in_ledger(self) -> bool:
        return self.policy.writes

    @property
    def attempts_spent(self) -> int:
        return 0 if self.in_ledger else self.spent


class Compensate(ToolUse, frozen=True):
    kind: Literal["compensate"] = "compensate"
    order: int = 0
    scope: str | None = added(None)
    """The outermost scope that is rolling back, unless that is the run's own."""

    @property
    def in_ledger(self) -> bool:
        return True


class PrepareRequest(_Command, frozen=True):
    """Store what a person will be shown about a step that calls no tool."""

    answer = Prepared
    kind: Literal["pose"] = "pose"
    args: Value


class ValidateAnswer(_Command, frozen=True):
    """Validate a person's answer against the question's `returns`."""

    kind: Literal["vet"] = "vet"
    question: Value
    given: Any = None

    @property
    def weight(self) -> int:
        return HEAVY


class RecordResolution(_Command, frozen=True):
    """Record what a person says happened. The outcome's `value` is the result that they gave."""

    answer = Resolved
    kind: Literal["settle"] = "settle"
    finding: ResolvedAs
    tool: str | None = None
    key: str | None = None
    """None unless the call is a write."""
    variant: int = 0
    args: Value | None = None
    prepared: Value | None = None
    result: Value | None = None
    revision: int = added(0)

    @property
    def weight(self) -> int:
        return HEAVY


class RunModelTurn(_Command, frozen=True):
    """One model call of a `task`. `brief` is `{"task", "returns"}`, with its references filled in."""

    answer = Turn
    kind: Literal["think"] = "think"
    brief: Value
    tools: list[str]
    turn: int
    last: bool
    """No turn follows this one."""
    first: int = 1
    """The turn with which the transcript starts. A person's retry starts a new one."""
    bindings: Evaluate | None = added(None)
    """What the task's references stand for. Without it, they read steps of the root plan and `item`."""


class Collect(_Command, frozen=True):
    """Fetch what was sent to a `receive`. The outcome is `skipped` if nothing that fits has been sent."""

    kind: Literal["collect"] = "collect"
    args: Value
    """`{"receive", "returns"}`"""
    last: bool = False
    """The step's time is up, so whatever is sent after this is too late."""


class LockClaim(BaseModel, frozen=True):
    id: str
    """Tells the claims of one run apart."""
    call: str
    names: list[str]


class LocksSynced(Outcome, frozen=True):
    waiting: dict[str, str] = {}
    """For each claim that is not granted, whom it waits for, in words. The other claims are granted."""


class SyncLocks(_Command, frozen=True):
    """Make these the run's only claims in the store. One that is already there keeps its place in line."""

    answer = LocksSynced
    kind: Literal["locks"] = "locks"
    call: str = LOCKS
    claims: list[LockClaim]

    @property
    def weight(self) -> int:
        return HEAVY


Command = Annotated[
    AcceptPlan
    | CallPlanner
    | Evaluate
    | Prepare
    | Invoke
    | Compensate
    | PrepareRequest
    | ValidateAnswer
    | RecordResolution
    | RunModelTurn
    | Collect
    | SyncLocks,
    Field(discriminator="kind"),
]
