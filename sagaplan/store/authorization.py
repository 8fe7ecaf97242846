"""Who may see which runs, and who may act on them."""

import json
from collections.abc import Collection
from itertools import islice
from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, Text, and_, cast, func, or_, select, true, type_coerce

from sagaplan.engine.decisions import Deciders, may_decide, person_key
from sagaplan.errors import NotFound
from sagaplan.plan.policy import REQUESTER, Actor
from sagaplan.store import blobs, queries
from sagaplan.store.requests import OLDEST_FIRST, deciders_of, is_open, open_requests
from sagaplan.store.tables import events, requests, runs
from sagaplan.store.views import AS_JSON, RequestView, RunSummary

ADMIN = "admin"


def may_act(person: Actor, requester: str, deciders: Deciders | None = None) -> bool:
    """Whether a person may decide a request that has these deciders or, with none, control the run."""
    return obstacle(person, requester, deciders or Deciders()) is None


def obstacle(person: Actor, requester: str, deciders: Deciders) -> str | None:
    """Why a person may not decide a request, as the end of a sentence about it.

    A gate's roles and names are chosen by the tool's author, so being an admin does not stand in for them.
    """
    if found := deciders.obstacle(person.name, person.roles, requester):
        return found
    if deciders.roles or deciders.by or may_decide((REQUESTER, ADMIN), person.name, person.roles, requester):
        return None
    allowed = "an admin" if deciders.barred else f"{requester}, who started the run, or an admin"
    return f"is for {allowed}, so {person.name} cannot decide it"


def _visible(connection: Connection, person: Actor) -> ColumnElement[bool]:
    """A person's runs and their retries, and runs that asked for them or their roles, or had their vote."""
    if ADMIN in person.roles:
        return true()
    asked = select(requests.c.id).where(requests.c.run == runs.c.id).correlate(runs)
    decided = select(events.c.number).where(
        events.c.run == runs.c.id,
        events.c.type == "decision",
        _field(connection, events.c.data, "by") == person.name,
        _field(connection, events.c.data, "outcome") != "refused",
    )
    # Never null, because the result is also negated.
    earlier = func.coalesce(_field(connection, runs.c.terms, "earlier_actors"), "[]")
    return or_(
        runs.c.actor == person.name,
        and_(runs.c.retry_of.is_not(None), _lists(earlier, person.name)),
        *(asked.where(_lists(requests.c.roles, role)).exists() for role in person.roles),
        asked.where(_lists(requests.c.named_keys, person_key(person.name))).exists(),
        and_(asked.exists(), decided.correlate(runs).exists()),
    )


def _lists(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    # The column is compact JSON, in which a quote after [ or , and before a letter can only open a string.
    # LIKE would ignore case on SQLite.
    listed, quoted = type_coerce(column, Text), json.dumps(name, ensure_ascii=False)
    return or_(*(func.replace(listed, mark + quoted, "") != listed for mark in "[,"))


def _field(connection: Connection, column: ColumnElement[Any], name: str) -> ColumnElement[Any]:
    data = type_coerce(column, Text)
    if connection.dialect.name == "sqlite":
        return func.json_extract(data, f"$.{name}")
    # PostgreSQL reads no JSON that has a NUL anywhere.
    field: ColumnElement[Any] = cast(func.replace(data, r"\u0000", r"\u0001"), JSON)[name].as_string()
    return field


def unknown_run(run: str) -> NotFound:
    """The same for a run that is hidden as for one that is not there, with no hint of others' ids."""
    return NotFound(f"No run that you may see has the id {run[:200]!r}.", code="UNKNOWN_RUN")


def requester_of(connection: Connection, person: Actor, run: str) -> str:
    """Who started a run. Raises unless the person may see it."""
    query = select(runs.c.actor).where(runs.c.id == run, _visible(connection, person))
    if not run.isprintable() or (requester := connection.scalar(query)) is None:
        raise unknown_run(run)
    return str(requester)


def check_followable(connection: Connection, person: Actor, run: str) -> None:
    """The planner is also shown the runs that this one follows, so the person must see them all."""
    requester_of(connection, person, run)
    chain = select(runs.c.id, runs.c.follows).where(runs.c.id == run).cte(recursive=True)
    chain = chain.union(select(runs.c.id, runs.c.follows).join(chain, chain.c.follows == runs.c.id))
    hidden = select(runs.c.id).where(runs.c.id.in_(select(chain.c.id)), ~_visible(connection, person))
    if connection.scalar(hidden.limit(1)) is not None:
        raise NotFound(
            f"Run {run!r} follows a run that you may not see. Start a new run instead.", code="UNKNOWN_RUN"
        )


def summaries(
    connection: Connection,
    person: Actor,
    *,
    statuses: Collection[str] = (),
    ids: Collection[str] = (),
    queue: str | None = None,
    actor: str | None = None,
    search: str | None = None,
    before: str | None = None,
    limit: int = 50,
) -> list[RunSummary]:
    if before is not None:
        requester_of(connection, person, before)
    where = [_visible(connection, person)]
    if ids:
        where.append(runs.c.id.in_(ids))
    if actor is not None:
        where.append(runs.c.actor == actor)
    return queries.summaries(
        connection,
        statuses=statuses,
        queue=queue,
        before=before,
        limit=limit,
        search=search or "",
        where=and_(*where),
    )


def approvals(
    connection: Connection, person: Actor, *, mine: bool, offset: int, limit: int
) -> list[RequestView]:
    """A page of the open requests of the runs that a person sees; with `mine`, of those that they decide."""
    asking = runs.c.id.in_(select(requests.c.run).where(requests.c.closed.is_(None)))
    seen = select(runs.c.id).where(asking, _visible(connection, person)).correlate(None)
    query = select(requests.c.run, requests.c.id, *requests.c["roles", "named", "barred"], runs.c.actor).join(
        runs
    )
    query = query.where(is_open(), requests.c.run.in_(seen)).order_by(*OLDEST_FIRST)
    with connection.execute(query if mine else query.limit(offset + limit)) as rows:
        wanted = (
            (row.run, row.id) for row in rows if not mine or may_act(person, row.actor, deciders_of(row))
        )
        page = list(islice(wanted, offset, offset + limit))
    # PostgreSQL would compare each request with each pair of a list of pairs.
    where = and_(requests.c.run.in_({run for run, _ in page}), requests.c.id.in_({one for _, one in page}))
    allowance = blobs.Allowance(blobs.Reader(connection), AS_JSON.requests)
    found = {
        (one.run, one.request): one for one in open_requests(connection, where=where, allowance=allowance)
    }
    return [found[key] for key in page if key in found]
