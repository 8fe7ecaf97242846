"""One tool: its function, its policy, and its `prepare` and compensation."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from sagaplan.errors import ToolDefinitionError
from sagaplan.plan.check.secret_types import secrets_of
from sagaplan.plan.durations import DurationLike
from sagaplan.plan.jsondata import digest
from sagaplan.plan.policy import ApprovalPolicy, CompensationPolicy, Effect, Retry, ToolSpec
from sagaplan.secrets.vault import Vault
from sagaplan.tools.context import Context
from sagaplan.tools.functions import Caller, Function, Job, description_of, hints_of
from sagaplan.tools.options import AnyOptions, Approval, attempt_policy_of, breaker_of, policy_of, rate_of
from sagaplan.tools.parameters import Parameters
from sagaplan.tools.signature import UNDECLARABLE, Returns

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Function)

_NAME = re.compile(r"\w[\w.:/ -]{0,127}")


@contextmanager
def declaring(name: str) -> Iterator[None]:
    """Name the tool in whatever goes wrong with its declaration."""
    try:
        yield
    except ToolDefinitionError as error:
        raise ToolDefinitionError(f"Tool {name!r}: {error}") from None
    except UNDECLARABLE as error:
        reason = str(error).split(". ")[0].splitlines()[0]
        raise ToolDefinitionError(
            f"Tool {name!r}: a type has no JSON form ({reason}). "
            "Use plain types, dataclasses or pydantic models."
        ) from None


class Tool(Generic[P, R]):
    """A declared function. Calling it calls the function, with none of its policy."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str,
        description: str,
        effect: Effect,
        parameters: Parameters,
        returns: Returns,
        options: AnyOptions,
    ) -> None:
        if not _NAME.fullmatch(name) or name.startswith("sagaplan."):
            raise ToolDefinitionError(
                "Choose a name of letters, digits and _ - . that does not start 'sagaplan.'."
            )
        functools.update_wrapper(self, function, updated=())
        self.name = name
        self._function = function
        self._caller = Caller(function, "The function")
        self._options = options
        self._prepare: Caller | None = None
        self._compensate: Caller | None = None
        self._prepared = Returns()
        self.parameters = parameters
        self.secrets = secrets_of(parameters.schema)
        """Where its arguments may have secrets."""
        self.returns = returns
        self.concurrency = options.get("concurrency")
        self.rate = rate_of(options)
        self.breaker = breaker_of(options)
        policy = policy_of(effect, options)
        # A write counts as irreversible, and so as gated, until it is given a compensation.
        gate = ApprovalPolicy() if policy.writes and options.get("approval") is None else policy.gate
        # The signature below leaves out the docstring, so that rewording one disturbs no waiting run.
        description, input_schema = parameters.described(description)
        self.spec = ToolSpec(
            name=name,
            description=description,
            input_schema=input_schema,
            output_schema=returns.schema,
            policy=policy.model_copy(update={"gate": gate, "signature": digest(parameters.schema)[:16]}),
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self.spec.policy.effect} tool {self.name}>"

    def prepare(self, function: F) -> F:
        """Declare a read that runs once, before approval. Its result is `ctx.prepared`."""
        with declaring(self.name):
            caller = _caller_of(function, "prepare", "ctx", 0)
            self._prepared = Returns(hints_of(function).get("return", Any))
        self._prepare = caller
        self._amend(prepares=True)
        return function

    @overload
    def compensate(self, function: F, /) -> F: ...
    @overload
    def compensate(
        self, /, *, name: str | None = None, timeout: DurationLike = 60, retry: Retry | int = 3
    ) -> Callable[[F], F]: ...
    def compensate(
        self,
        function: Function | None = None,
        /,
        *,
        name: str | None = None,
        timeout: DurationLike = 60,
        retry: Retry | int = 3,
    ) -> Any:
        """Declare what undoes this write. It takes `ctx` and the result, which is None when unknown."""

        def declare(function: F) -> F:
            with declaring(self.name):
                if not self.spec.policy.writes:
                    raise ToolDefinitionError("A read has nothing to undo. Declare it with tools.write.")
                caller = _caller_of(function, "A compensation", "ctx and result", 1)
                undo = CompensationPolicy(
                    name=name or str(getattr(function, "__name__", "undo")),
                    attempt_policy=attempt_policy_of(timeout, retry),
                )
            self._compensate = caller
            self.spec = self.spec.model_copy(update={"undo_description": description_of(function)})
            self._amend(undo=undo, gate=self.spec.policy.gate if self._options.get("approval") else None)
            return function

        return declare if function is None else declare(function)

    def _amend(self, **changes: Any) -> None:
        self.spec = self.spec.model_copy(update={"policy": self.spec.policy.model_copy(update=changes)})

    def renamed(self, prefix: str, siblings: set[str]) -> Self:
        """A copy under a prefix, which also goes before the sibling tools that its policy names."""

        def moved(name: str) -> str:
            return f"{prefix}.{name}" if name in siblings else name

        renamed, policy = copy(self), self.spec.policy
        renamed.name = moved(self.name)
        renamed.spec = self.spec.model_copy(update={"name": renamed.name})
        renamed._amend(
            requires=tuple(tuple(map(moved, group)) for group in policy.requires),
            fallback=policy.fallback and moved(policy.fallback),
        )
        return renamed

    def call_job(self, ctx: Context, keywords: dict[str, Any] | None = None) -> Job:
        """Without `keywords`, the Python values are rebuilt from `ctx.args` alone."""
        if keywords is None:
            keywords = self.parameters.keywords(ctx.args, ctx.args)
        return self._caller.job(ctx, keywords)

    def prepare_job(self, ctx: Context) -> Job | None:
        return self._prepare.job(ctx, {}) if self._prepare else None

    def undo_job(self, ctx: Context, result: Any, vault: Vault | None = None) -> Job | None:
        if self._compensate is None:
            return None
        loaded = None if result is None else self.returns.load(result, vault)
        return self._compensate.job(ctx, {one.name: loaded for one in self._compensate.named[:1]})

    def gate_job(self, args: dict[str, Any]) -> Job | None:
        approval = self._options.get("approval")
        return (
            functools.partial(approval.when, args)
            if isinstance(approval, Approval) and approval.when
            else None
        )

    def approvers_job(self, args: dict[str, Any]) -> Job | None:
        """The call of the approval's `by`, if it has one."""
        approval = self._options.get("approval")
        if not isinstance(approval, Approval) or (by := approval.by) is None:
            return None
        return functools.partial(by, args) if callable(by) else lambda: by

    @property
    def prepared(self) -> Returns:
        return self._prepared


def _caller_of(function: Function, what: str, takes: str, most: int) -> Caller:
    caller = Caller(function, what)
    if extra := [one for one in caller.named[most:] if one.default is one.empty]:
        raise ToolDefinitionError(
            f"{what} takes only {takes}, not {extra[0].name!r}. The call's arguments are in ctx.args."
        )
    return caller
