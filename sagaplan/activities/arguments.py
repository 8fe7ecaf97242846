"""A call's arguments in each activity, so that everything that looks at the call sees one value.

Secrets are opened before the arguments are validated. Without a vault, the arguments are taken as they are.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sagaplan.activities.tool_compat import ToolChanged
from sagaplan.engine.commands import Invoke, Prepare, ToolUse
from sagaplan.engine.values import Value
from sagaplan.errors import BadInput
from sagaplan.messages import RunRef
from sagaplan.plan import limits
from sagaplan.plan.check.secret_types import secrets_in
from sagaplan.plan.expr.conditions import json_equal
from sagaplan.plan.jsondata import clean, digest, encode
from sagaplan.plan.schemas import SchemaMismatch
from sagaplan.plan.sealed import SecretMisused, has_sealed
from sagaplan.plan.typed_input import check_typed
from sagaplan.secrets.scrubbing import scrubbed
from sagaplan.secrets.vault import Vault
from sagaplan.store import blobs
from sagaplan.tools.context import Context, deps_for
from sagaplan.tools.parameters import Arguments, Json, NotRepeatable
from sagaplan.tools.tool import Tool

_MAX_MARKED_DEFAULTS = 100
"""Their paths wait in the workflow, and a long list could have one for each item."""


@dataclass(frozen=True)
class Stored:
    """A call's final and given arguments, ready for the store."""

    final: Value
    final_digest: str
    final_blobs: blobs.PendingBlobs
    given: Value
    given_digest: str
    given_blobs: blobs.PendingBlobs


def _packed(arguments: Json, inline: int) -> tuple[Value, str, blobs.PendingBlobs]:
    pending_blobs: blobs.PendingBlobs = {}
    return blobs.pack_value(arguments, pending_blobs, inline), digest(arguments), pending_blobs


@dataclass(frozen=True)
class CallArguments:
    final: Json
    given: Json
    keywords: dict[str, Any]
    """The Python values for one attempt of the function."""
    defaults: tuple[str, ...] = ()

    def as_stored(
        self, tool: Tool[..., Any], vault: Vault, *sources: Any, inline: int = limits.INLINE_BYTES
    ) -> Stored:
        """The final and the given arguments, sealed unless their secrets all came as plain text.

        Such text is stored already, in the `sources` that they were made from, so the call needs no key.
        """
        final, given = (secrets_in(one, tool.secrets).values() for one in (self.final, self.given))
        has_own = vault.can_seal and not set(map(encode, final)) <= set(map(encode, given))
        both = [self.final, self.given]
        if has_own or has_sealed(list(sources)):
            both = [vault.seal_declared(one, tool.secrets) for one in both]
        return Stored(*_packed(both[0], inline), *_packed(both[1], inline))


def for_prepare(
    tool: Tool[..., Any], command: Prepare, given: Json, shown: Json, vault: Vault | None = None
) -> CallArguments:
    """Make arguments final ahead of the call. `shown` has those that an editor was looking at."""
    edits = command.edits or {}
    with _naming_faults(tool, command):
        if vault:
            given, edits = (vault.open_declared(one, tool.secrets) for one in (given, edits))
            shown = vault.open_recorded(shown)
        edits = _real_edits(tool, given, edits)
        arguments = _validated(tool, given | edits, vault, stored=True)
        if shown:
            typed = {name: value for name, value in arguments.given.items() if name in edits}
            check_typed(tool.spec.input_schema, typed, arguments.final)
        final = arguments.with_defaults_of({name: one for name, one in shown.items() if name not in edits})
        # Nobody is asked to approve what could not be called afterwards.
        keywords = tool.parameters.keywords(final, arguments.given)
    return CallArguments(final, arguments.given, keywords, tuple(arguments.defaults[:_MAX_MARKED_DEFAULTS]))


def _validated(tool: Tool[..., Any], args: Json, vault: Vault | None, *, stored: bool) -> Arguments:
    """Secret defaults are never stored as plain text. With no key they are left for Python to supply."""
    arguments = tool.parameters.validate(args)
    if stored and not (vault and vault.can_seal):
        return arguments.without_secret_defaults(tool.secrets)
    return arguments


def _real_edits(tool: Tool[..., Any], given: Json, edits: Json) -> Json:
    """Leave out the edits that only send a final value back, which must not be validated a second time."""
    before: Json = {}
    if edits:
        # Under a fallback, the plan's arguments may fit only once they are edited.
        with suppress(Exception):
            before = tool.parameters.validate(given).final
    echoed = {
        name for name in edits if name in given and name in before and json_equal(edits[name], before[name])
    }
    return {name: value for name, value in edits.items() if name not in echoed}


def for_invoke(
    tool: Tool[..., Any],
    command: Invoke,
    args: Json,
    given: Json | None,
    attempted: Json | None = None,
    vault: Vault | None = None,
) -> CallArguments:
    """The arguments of an attempt. It keeps the defaults that were made for `attempted`, an earlier one."""
    with _naming_faults(tool, command):
        if vault:
            args, given = (vault.open_declared(one, tool.secrets) for one in (args, given))
            attempted = vault.open_recorded(attempted)
        if command.final and given is None:
            return CallArguments(args, args, tool.parameters.unvalidated_keywords(args))
        if command.final and given is not None:
            return CallArguments(args, given, tool.parameters.keywords(args, given))
        arguments = _validated(tool, args, vault, stored=command.policy.writes)
        if attempted and not json_equal(kept := arguments.with_defaults_of(attempted), arguments.final):
            with suppress(NotRepeatable):
                return CallArguments(kept, arguments.given, tool.parameters.keywords(kept, arguments.given))
        return CallArguments(arguments.final, arguments.given, arguments.keywords)


def for_repeat(
    tool: Tool[..., Any], command: Invoke, wanted: CallArguments, recorded: Json
) -> dict[str, Any]:
    """The Python values of the ledger's arguments, which an attempt after an unknown outcome must repeat."""
    if json_equal(recorded, wanted.final):
        return wanted.keywords
    with _naming_faults(tool, command):
        try:
            return tool.parameters.keywords(recorded, wanted.given)
        except SchemaMismatch:
            # A worker of 0.1 recorded what was given, with the defaults added.
            if command.final or not _contains(recorded, wanted.given):
                raise
            return tool.parameters.unvalidated_keywords(recorded)


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _contains(whole[key], inner) for key, inner in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        return len(whole) == len(part) and all(map(_contains, whole, part))
    return json_equal(whole, part)


@contextmanager
def _naming_faults(tool: Tool[..., Any], command: ToolUse) -> Iterator[None]:
    """Say whether the arguments are at fault, or a change to the tool."""
    try:
        yield
    except NotRepeatable as error:
        if isinstance(command, Invoke):
            raise ToolChanged(tool.name, f"has changed how it converts the argument {error.name!r}") from None
        raise SchemaMismatch(
            f"The validators of {tool.name!r} give {error.name!r} a different value each time, so the call "
            "would not get the value that was checked. Compute that value in the tool's function or its "
            "prepare function."
        ) from None
    except Exception as error:
        # A validator in the tool's own types may raise anything.
        fault = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
        # A fault of this kind names a place and quotes no value.
        fault = fault if isinstance(error, SecretMisused) else scrubbed(fault)
        if tool.spec.policy.signature != command.policy.signature:
            raise ToolChanged(tool.name, f"has stopped accepting these arguments ({fault})") from None
        kind = SecretMisused if isinstance(error, SecretMisused) else SchemaMismatch
        raise kind(f"{tool.name!r} does not take these arguments. {fault}") from None


def context_for(
    tool: Tool[..., Any],
    command: ToolUse,
    run: RunRef,
    attempt: int,
    args: Json,
    prepared: Any = None,
    vault: Vault | None = None,
) -> Context:
    return Context(
        run_id=run.id,
        step_id=command.call,
        idempotency_key=command.key,
        attempt=attempt,
        args=clean(args),
        actor=run.actor,
        deps=deps_for(tool.name),
        prepared=None if prepared is None else tool.prepared.load(prepared, vault),
    )
