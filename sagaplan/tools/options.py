"""A tool's options, checked where they are written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from sagaplan.errors import ToolDefinitionError
from sagaplan.plan.durations import DurationLike, seconds
from sagaplan.plan.policy import REQUESTER, ApprovalPolicy, AttemptPolicy, Effect, Policy, Retry
from sagaplan.plan.problems import did_you_mean
from sagaplan.plan.rates import Rate
from sagaplan.tools.functions import refuse_generator


@dataclass(frozen=True, kw_only=True)
class Approval:
    when: Callable[[dict[str, Any]], Any] | None = None
    """Given the final arguments, says whether this call needs approval. If it raises, the call does."""
    expires: DurationLike | None = None
    quorum: int = 1
    roles: Sequence[str] = ()
    """An approver needs any one of these. `requester` is whoever started the run."""
    by: Callable[[dict[str, Any]], Any] | Sequence[str] | None = None
    """The names of the people who may decide, or a function that gives them for the final arguments."""
    not_requester: bool = False
    """Whoever started the run may not decide."""

    def __post_init__(self) -> None:
        if self.when is not None and not callable(self.when):
            raise ToolDefinitionError("Approval(when=...) takes a function of the arguments.")
        if self.when is not None:
            refuse_generator(self.when, "The function in Approval(when=...)")
        if callable(self.by):
            refuse_generator(self.by, "The function in Approval(by=...)")
        elif self.by is not None and not _names("Approval(by=...)", self.by):
            raise ToolDefinitionError("Approval(by=...) names nobody. Give names, or leave it out.")
        if not isinstance(self.not_requester, bool):
            raise ToolDefinitionError(f"not_requester={self.not_requester!r} must be True or False.")
        _count("Approval(quorum=...)", self.quorum)
        if {*self.gate().roles} == {REQUESTER} and self.not_requester:
            raise ToolDefinitionError(
                "Nobody can approve with both roles=['requester'] and not_requester=True. Drop one of them."
            )

    def gate(self) -> ApprovalPolicy:
        return ApprovalPolicy(
            conditional=self.when is not None,
            expires=None if self.expires is None else _duration("Approval(expires=...)", self.expires),
            quorum=self.quorum,
            roles=_names("Approval(roles=...)", self.roles),
            not_requester=self.not_requester,
            named=self.by is not None,
        )


@dataclass(frozen=True, kw_only=True)
class Breaker:
    """After `failures` failed attempts in a row, calls fail at once for `reset`. Then one call may try."""

    failures: int = 5
    reset: DurationLike = 30.0

    def __post_init__(self) -> None:
        _count("Breaker(failures=...)", self.failures)
        _duration("Breaker(reset=...)", self.reset)


class Options(TypedDict, total=False):
    timeout: DurationLike
    retry: Retry | int
    approval: Approval | bool | None
    roles: Sequence[str]
    requires: Sequence[str | Sequence[str]]
    fallback: str | None
    queue: str | None
    concurrency: int | None
    rate: str | None
    breaker: Breaker | int | None


class ReadOptions(Options, total=False):
    inline: bool


class WriteOptions(Options, total=False):
    idempotent: bool


class AnyOptions(ReadOptions, WriteOptions, total=False):
    pass


def attempt_policy_of(timeout: DurationLike, retry: Retry | int) -> AttemptPolicy:
    retry = retry if isinstance(retry, Retry) else Retry(attempts=retry)
    return AttemptPolicy(
        timeout=_duration("timeout", timeout),
        attempts=retry.attempts,
        delay=seconds(retry.delay),
        backoff=retry.backoff,
        max_delay=seconds(retry.max_delay),
    )


def breaker_of(options: AnyOptions) -> Breaker | None:
    breaker = options.get("breaker")
    if isinstance(breaker, bool):
        return Breaker() if breaker else None
    return breaker if breaker is None or isinstance(breaker, Breaker) else Breaker(failures=breaker)


def rate_of(options: AnyOptions) -> Rate | None:
    try:
        return None if (given := options.get("rate")) is None else Rate.parse(given)
    except ValueError as error:
        raise ToolDefinitionError(f"rate: {error}") from None


def policy_of(effect: Effect, options: AnyOptions) -> Policy:
    """The part of a policy that the options alone decide."""
    _refuse_misplaced(effect, options)
    approval = options.get("approval")
    return Policy(
        effect=effect,
        idempotent=options.get("idempotent", False),
        attempt_policy=attempt_policy_of(options.get("timeout", 60), options.get("retry", 3)),
        gate=approval.gate() if isinstance(approval, Approval) else ApprovalPolicy() if approval else None,
        roles=_names("roles", options.get("roles", ())),
        requires=tuple(_names("requires", group) for group in _listed(options.get("requires", ()))),
        fallback=_names("fallback", [fallback])[0] if (fallback := options.get("fallback")) else None,
        queue=_names("queue", [queue])[0] if (queue := options.get("queue")) else None,
        inline=options.get("inline", False),
    )


def _refuse_misplaced(effect: Effect, options: AnyOptions) -> None:
    if effect not in ("read", "write"):
        raise ToolDefinitionError(f"effect={effect!r} must be 'read' or 'write'.")
    known = (ReadOptions if effect == "read" else WriteOptions).__optional_keys__
    for name, value in options.items():
        if name not in known:
            hint = did_you_mean(name, known) or f" Its options are: {', '.join(sorted(known))}."
            raise ToolDefinitionError(f"A {effect} has no option {name!r}.{hint}")
        if name in ("inline", "idempotent") and not isinstance(value, bool):
            raise ToolDefinitionError(f"{name}={value!r} must be True or False.")
    if not isinstance(options.get("approval"), Approval | bool | None):
        raise ToolDefinitionError("approval must be True, False or Approval(...).")
    if options.get("inline") and options.get("queue"):
        raise ToolDefinitionError("An inline read runs on the run's own worker. Drop inline or queue.")
    if (concurrency := options.get("concurrency")) is not None:
        _count("concurrency", concurrency)


def _listed(given: Any) -> Sequence[Any]:
    return (
        list(given)
        if isinstance(given, list | tuple)
        else sorted(given)
        if isinstance(given, set)
        else [given]
    )


def _names(option: str, given: Any) -> tuple[str, ...]:
    # A declared tool may stand for its name.
    names = tuple(getattr(one, "name", one) for one in _listed(given))
    if not all(isinstance(name, str) and name for name in names):
        raise ToolDefinitionError(f"{option} takes names, and was given {given!r}.")
    return names


def _count(option: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ToolDefinitionError(f"{option} must be a whole number from 1 up, and is {value!r}.")


def _duration(option: str, value: object) -> float:
    try:
        return seconds(value)
    except ValueError as error:
        raise ToolDefinitionError(f"{option}: {error}") from None
