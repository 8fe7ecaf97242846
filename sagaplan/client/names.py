"""Ids of runs, and names of people."""

import getpass
import re
import secrets
from collections.abc import Sequence

from sagaplan.client.signals import build
from sagaplan.errors import BadInput
from sagaplan.plan.policy import Actor

_ID = re.compile(r"\w[\w.:@+=-]{0,199}")


def new_id() -> str:
    return f"run-{secrets.token_hex(5)}"


def valid_id(run_id: str) -> str:
    # An id goes into URLs and into commands that people paste.
    if not isinstance(run_id, str) or not _ID.fullmatch(run_id):
        raise BadInput(
            f"{run_id!r:.80} cannot be a run's id. Use up to 200 letters, digits and - _ . : @ + =, "
            "starting with a letter or a digit."
        )
    return run_id


def this_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "anonymous"


def actor_of(actor: Actor | str | None, roles: Sequence[str]) -> Actor:
    added = [roles] if isinstance(roles, str) else list(roles)
    if isinstance(actor, Actor):
        added, actor = [*actor.roles, *added], actor.name
    found = build(Actor, "The actor", name=this_user() if actor is None else actor, roles=added)
    if not all(
        text.strip() and text.isprintable() and len(text) <= 200 for text in (found.name, *found.roles)
    ):
        raise BadInput("An actor's name and roles must each be one line of up to 200 characters.")
    return found
