"""Bearer tokens. Only their hashes are kept, and a revoked one stays on record."""

import re
import secrets
import time
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256

from pydantic import BaseModel
from sqlalchemy import Connection, select

from sagaplan.engine.decisions import is_among
from sagaplan.errors import BadInput, NotFound
from sagaplan.plan.policy import REQUESTER, Actor
from sagaplan.plan.problems import did_you_mean
from sagaplan.store.tables import tokens

_WORDS = re.compile(r"\w[\w .:@/+'-]{0,99}(?<! )")
_MOST_ROLES = 100
_ID_LENGTH = 12


class Token(BaseModel, frozen=True):
    id: str
    """The start of its hash."""
    name: str
    roles: list[str]
    created_at: datetime
    revoked_at: datetime | None = None


def _hash(secret: str) -> str:
    # A secret is 256 random bits, so a slow or salted hash would add nothing.
    return sha256(secret.encode(errors="replace")).hexdigest()


def checked_roles(roles: Sequence[str]) -> list[str]:
    for role in roles:
        _check_words(role, "a role")
    if REQUESTER in roles:
        raise BadInput(f"The role {REQUESTER!r} belongs to whoever starts a run, and cannot be given.")
    if len(roles) > _MOST_ROLES:
        raise BadInput(f"A person can have at most {_MOST_ROLES} roles.")
    return list(dict.fromkeys(roles))


def _check_words(text: str, what: str) -> None:
    if not _WORDS.fullmatch(text):
        raise BadInput(
            f"{text!r:.80} cannot be {what}. Use up to 100 letters, digits, spaces and - _ . : @ / + ', "
            "starting with a letter or a digit."
        )


def add(connection: Connection, name: str, roles: Sequence[str]) -> tuple[Token, str]:
    """Returns the token and its secret, which cannot be had again."""
    _check_words(name, "a name")
    for other in listed(connection):
        if other.name != name and is_among(name, [other.name]):
            raise BadInput(
                f"{name!r} would count as {other.name!r} when approvals are counted. Use that name, or "
                "another."
            )
    secret = f"sagaplan_{secrets.token_urlsafe(32)}"
    row = {"hash": _hash(secret), "name": name, "roles": checked_roles(roles), "created_at": time.time()}
    connection.execute(tokens.insert(), row)
    return Token.model_validate(row | {"id": _hash(secret)[:_ID_LENGTH]}), secret


def listed(connection: Connection) -> list[Token]:
    rows = connection.execute(select(tokens).order_by(tokens.c.created_at))
    return [Token.model_validate(row._asdict() | {"id": row.hash[:_ID_LENGTH]}) for row in rows]


def revoke(connection: Connection, name: str) -> list[Token]:
    """Revoke the token with this id, or every token of this name."""
    known = listed(connection)
    ids = [token.id for token in known if name in (token.id, token.name)]
    if not ids:
        hint = did_you_mean(name, [token.name for token in known]) or " See them with: sagaplan token list"
        raise NotFound(f"No token has the name or id {name!r:.80}.{hint}", code="UNKNOWN_TOKEN")
    for one in ids:
        live = tokens.update().where(tokens.c.hash.startswith(one), tokens.c.revoked_at.is_(None))
        connection.execute(live.values(revoked_at=time.time()))
    return [token for token in listed(connection) if token.id in ids]


def holder(connection: Connection, secret: str) -> Actor | None:
    query = select(tokens).where(tokens.c.hash == _hash(secret), tokens.c.revoked_at.is_(None))
    row = connection.execute(query).first()
    return Actor(name=row.name, roles=row.roles) if row else None


def ever_made(connection: Connection) -> bool:
    return connection.scalar(select(tokens.c.hash).limit(1)) is not None
