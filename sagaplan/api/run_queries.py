"""The routes that read runs, and their steps, files and events."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Header, Query, Request, Response
from sqlalchemy import Connection

from sagaplan.api.routing import CurrentCaller, router
from sagaplan.api.service import Caller
from sagaplan.api.streams import EventStream
from sagaplan.client.reconciliation import reconcile_all
from sagaplan.engine.events import RunStatus
from sagaplan.engine.machine import ENDINGS
from sagaplan.store import authorization, queries, requests, runs
from sagaplan.store.views import AS_JSON, RequestView, RevisionView, RunSummary, RunView, StepView

routes = router("Reading")

_RECONCILE_SECONDS = 2.0
_MAX_INT32 = 2**31 - 1


async def _some_have_ended(caller: Caller, ids: list[str]) -> bool:
    """Reconcile the runs with Temporal, and return whether any of them turned out to have ended.

    This gives up after a short time, because a list is still useful while Temporal is slow or down.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(_RECONCILE_SECONDS):
            return await reconcile_all(caller.service.session, ids)
    return False


@routes.get("/v1/runs")
async def list_runs(
    caller: CurrentCaller,
    request: Request,
    response: Response,
    status: Annotated[tuple[RunStatus, ...], Query(max_length=20)] = (),
    id: Annotated[tuple[str, ...], Query(max_length=200)] = (),
    queue: str | None = None,
    actor: str | None = None,
    search: Annotated[
        str | None, Query(max_length=200, description="Words in the goal, the id or the error code.")
    ] = None,
    before: Annotated[str | None, Query(description="The id of the last run on the previous page.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> list[RunSummary]:
    """The runs that you may see, newest first. When there are more, a `Link` header gives the next page."""
    query = partial(authorization.summaries, statuses=status, ids=id, queue=queue, actor=actor, search=search)
    page = partial(caller.service.store.read, query, caller.person, before=before, limit=limit + 1)
    found = await page()
    if await _some_have_ended(caller, [run.id for run in found if not run.ended]):
        found = await page()
    if found[limit:]:
        _link_next(request, response, before=found[limit - 1].id)
    return found[:limit]


@routes.get("/v1/approvals")
async def list_approvals(
    caller: CurrentCaller,
    request: Request,
    response: Response,
    mine: Annotated[bool, Query(description="Only those that you may decide.")] = False,
    offset: Annotated[int, Query(ge=0, le=_MAX_INT32)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
) -> list[RequestView]:
    """The open approvals and questions of the runs that you may see, oldest first."""
    query = partial(authorization.approvals, person=caller.person, mine=mine, offset=offset, limit=limit + 1)
    page = partial(caller.service.store.read, query)
    found = await page()
    if await _some_have_ended(caller, list({approval.run for approval in found})):
        found = await page()
    if found[limit:]:
        _link_next(request, response, offset=offset + limit)
    return found[:limit]


def _link_next(request: Request, response: Response, **params: str | int) -> None:
    next_url = request.url.include_query_params(**params)
    response.headers["Link"] = f'<{next_url.path}?{next_url.query}>; rel="next"'


@routes.get("/v1/runs/{run}")
async def get_run(
    caller: CurrentCaller,
    run: str,
    values: Annotated[bool, Query(description="False leaves out the steps' arguments and results.")] = True,
) -> RunView:
    """A run as it is now, in the form that Python and the command line give."""
    return await (await caller.readable_run(run)).status(values=values, limits=AS_JSON)


@routes.get("/v1/runs/{run}/steps/{step:path}")
async def get_step(caller: CurrentCaller, run: str, step: str) -> StepView:
    """One step, item or call, with its arguments and result."""
    await caller.readable_run(run)
    return await caller.service.store.read(queries.step_view, run, step)


@routes.get("/v1/runs/{run}/requests/{request}")
async def get_request(caller: CurrentCaller, run: str, request: str) -> RequestView:
    """One open approval or question, with its values in full."""
    await caller.readable_run(run)
    return await caller.service.store.read(requests.open_request, run, request)


@routes.get("/v1/runs/{run}/revisions")
async def list_revisions(caller: CurrentCaller, run: str) -> list[RevisionView]:
    """The run's plan and each revision of it, oldest first."""
    return await (await caller.readable_run(run)).revisions()


@routes.get(
    "/v1/runs/{run}/events",
    response_class=Response,
    responses={
        200: {"description": "Server-sent events", "content": {EventStream.media_type: {}}},
        204: {"description": "The run has ended, and you have received every event"},
    },
)
async def stream_events(
    caller: CurrentCaller,
    run: str,
    after: Annotated[
        int, Query(ge=0, le=_MAX_INT32, description="The number of the last event that you received.")
    ] = 0,
    last_event_id: Annotated[
        int | None, Header(ge=0, le=_MAX_INT32, description="Takes precedence over `after`.")
    ] = None,
    follow: Annotated[bool, Query(description="False ends the stream at the latest event.")] = True,
) -> Response:
    """The run's events until it ends, as server-sent events with their numbers as ids."""
    handle = await caller.readable_run(run)
    start = after if last_event_id is None else last_event_id
    status, latest = await caller.service.store.read(runs.progress, run)
    if status in ENDINGS and start >= latest:
        # This is what stops a browser's EventSource from connecting again.
        return Response(status_code=204)

    async def messages() -> AsyncGenerator[str]:
        async for event in handle.events(start, follow=follow, brief=True):
            # The JSON is ASCII, because many clients also break lines at U+2028 and U+0085.
            data = json.dumps(event.model_dump(mode="json"), separators=(",", ":"))
            yield f"id: {event.number}\nevent: {event.type}\ndata: {data}\n\n"

    return EventStream(caller, messages())


@routes.get(
    "/v1/runs/{run}/files/{file}",
    response_class=Response,
    responses={200: {"description": "The file", "content": {"application/octet-stream": {}}}},
)
async def download_file(caller: CurrentCaller, run: str, file: str) -> Response:
    """The bytes of a `File`, by its `file` id. Whatever its type, a browser saves it and never shows it."""
    data = await (await caller.readable_run(run)).download(file)
    name = await caller.service.store.read(_file_name, run, file)
    ascii_name = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    encoded = quote(name, safe="")
    headers = {
        "Content-Disposition": f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{encoded}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return Response(data, headers=headers, media_type="application/octet-stream")


def _file_name(connection: Connection, run: str, file: str) -> str:
    def names(value: Any) -> Iterator[str]:
        if isinstance(value, dict) and value.get("file") == file and isinstance(value.get("name"), str):
            yield value["name"]
        elif isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from names(inner)

    name = next((name for value in queries.values_with(connection, run, file) for name in names(value)), "")
    sanitized = "".join(char if char.isprintable() and char not in "/\\" else "_" for char in name[-150:])
    return sanitized.strip(". ") or file
