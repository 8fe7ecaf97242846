"""Reading runs, their steps, their files and their events."""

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

from sagaplan.api.routing import Calling, router
from sagaplan.api.service import Caller
from sagaplan.api.streams import EventStream
from sagaplan.client.reconciliation import reconcile_all
from sagaplan.engine.events import RunStatus
from sagaplan.engine.machine import ENDINGS
from sagaplan.errors import NotFound
from sagaplan.store import authorization, blobs, calls, queries, runs
from sagaplan.store.views import RequestView, RevisionView, RunSummary, RunView, StepView

routes = router("Reading")

_RECONCILE_SECONDS = 2.0
_LARGEST = 2**31 - 1


async def _some_have_ended(caller: Caller, ids: list[str]) -> bool:
    """A list is worth having even while Temporal is slow or away."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_RECONCILE_SECONDS):
            return await reconcile_all(caller.service.session, ids)
    return False


@routes.get("/v1/runs")
async def list_runs(
    caller: Calling,
    request: Request,
    response: Response,
    status: Annotated[tuple[RunStatus, ...], Query(max_length=20)] = (),
    id: Annotated[tuple[str, ...], Query(max_length=200)] = (),
    queue: str | None = None,
    actor: str | None = None,
    search: Annotated[str | None, Query(max_length=200, description="Text in the goal or the id.")] = None,
    before: Annotated[str | None, Query(description="The last id of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> list[RunSummary]:
    """The runs that you may see, newest first. When there are more, a `Link` header gives the next page."""
    wanted = partial(
        authorization.summaries, statuses=status, ids=id, queue=queue, actor=actor, search=search
    )
    page = partial(caller.service.store.read, wanted, caller.person, before=before, limit=limit + 1)
    found = await page()
    if await _some_have_ended(caller, [run.id for run in found if not run.ended]):
        found = await page()
    if found[limit:]:
        _link_next(request, response, before=found[limit - 1].id)
    return found[:limit]


@routes.get("/v1/approvals")
async def list_approvals(
    caller: Calling,
    request: Request,
    response: Response,
    mine: Annotated[bool, Query(description="Only those that you may decide.")] = False,
    offset: Annotated[int, Query(ge=0, le=_LARGEST)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
) -> list[RequestView]:
    """The open approvals and questions of the runs that you may see, oldest first."""
    wanted = partial(authorization.approvals, person=caller.person, mine=mine, enough=offset + limit + 1)
    page = partial(caller.service.store.read, wanted)
    found = (await page())[offset:]
    if await _some_have_ended(caller, list({one.run for one in found})):
        found = (await page())[offset:]
    if found[limit:]:
        _link_next(request, response, offset=offset + limit)
    return found[:limit]


def _link_next(request: Request, response: Response, **place: str | int) -> None:
    following = request.url.include_query_params(**place)
    response.headers["Link"] = f'<{following.path}?{following.query}>; rel="next"'


@routes.get("/v1/runs/{run}")
async def get_run(
    caller: Calling,
    run: str,
    values: Annotated[bool, Query(description="False leaves out the steps' arguments and results.")] = True,
) -> RunView:
    """A run as it is now, in the form that Python and the command line give."""
    return await (await caller.seen(run)).status(values=values)


@routes.get("/v1/runs/{run}/steps/{step:path}")
async def get_step(caller: Calling, run: str, step: str) -> StepView:
    """One step, item or call, with its arguments and result."""
    await caller.seen(run)
    return await caller.service.store.read(_step, run, step)


def _step(connection: Connection, run: str, step: str) -> StepView:
    shown = next((one for one in queries.view(connection, run, values=False).steps if one.id == step), None)
    if shown is None:
        raise NotFound(f"Run {run!r} has no step {step[:200]!r}.", code="UNKNOWN_STEP")
    if (row := calls.rows(connection, run, [step]).get(step)) is None:
        return shown
    return shown.model_copy(
        update={"args": blobs.opened(connection, row.args), "result": blobs.opened(connection, row.result)}
    )


@routes.get("/v1/runs/{run}/revisions")
async def list_revisions(caller: Calling, run: str) -> list[RevisionView]:
    """The run's plan and each revision of it, oldest first."""
    return await (await caller.seen(run)).revisions()


@routes.get(
    "/v1/runs/{run}/events",
    response_class=Response,
    responses={
        200: {"description": "Server-sent events", "content": {EventStream.media_type: {}}},
        204: {"description": "The run has ended, and you have had every event"},
    },
)
async def stream_events(
    caller: Calling,
    run: str,
    after: Annotated[int, Query(ge=0, le=_LARGEST, description="The last number that you have.")] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST, description="Overrules after.")] = None,
    follow: Annotated[bool, Query(description="False ends the stream at the latest event.")] = True,
) -> Response:
    """The run's events until it ends, as server-sent events with their numbers as ids."""
    handle = await caller.seen(run)
    start = after if last_event_id is None else last_event_id
    status, latest = await caller.service.store.read(runs.progress, run)
    if status in ENDINGS and start >= latest:
        # This is what stops a browser's EventSource from connecting again.
        return Response(status_code=204)

    async def messages() -> AsyncGenerator[str]:
        async for event in handle.events(start, follow=follow):
            # As ASCII, because many clients also break lines at U+2028 and U+0085.
            data = json.dumps(event.model_dump(mode="json"), separators=(",", ":"))
            yield f"id: {event.number}\nevent: {event.type}\ndata: {data}\n\n"

    return EventStream(caller, messages())


@routes.get(
    "/v1/runs/{run}/files/{file}",
    response_class=Response,
    responses={200: {"description": "The file", "content": {"application/octet-stream": {}}}},
)
async def download_file(caller: Calling, run: str, file: str) -> Response:
    """The bytes of a `File`, by its `file` id. Whatever its type, a browser saves it and never shows it."""
    data = await (await caller.seen(run)).download(file)
    name = await caller.service.store.read(_file_name, run, file)
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}",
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

    name = next(names(queries.view(connection, run).model_dump()), "")
    fit = "".join(sign if sign.isprintable() and sign not in "/\\" else "_" for sign in name[-150:])
    return fit.strip(". ") or file
