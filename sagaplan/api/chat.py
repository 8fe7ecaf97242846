"""The OpenAI-compatible routes: a user's message is a goal."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from sagaplan.api import chat_render
from sagaplan.api.routing import Calling, router
from sagaplan.api.service import Caller
from sagaplan.api.streams import EventStream, race
from sagaplan.client.run import Run
from sagaplan.errors import BadInput, NotFound, SagaplanError
from sagaplan.plan.jsondata import digest
from sagaplan.store import authorization, runs
from sagaplan.store.views import RunView

routes = router("Chat")

_WAIT_SECONDS = 300
"""Within the OpenAI clients' own timeout, after which they would send the goal again."""
_NOT_STARTED = "The earlier run has not ended, so this message started nothing.\n\n"


class Part(BaseModel):
    type: str
    text: str = ""


class Message(BaseModel):
    role: str
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Chat(BaseModel):
    model: str | None = Field(None, description="Any name: a server has one toolbox.")
    messages: list[Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None


@dataclass(frozen=True)
class _Turn:
    run: Run
    model: str
    address: str
    preface: str
    created: int = field(default_factory=lambda: int(time.time()))

    def envelope(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"id": self.run.id, "object": kind, "created": self.created, "model": self.model, **fields}

    def chunk(self, content: str, finish: str | None = None, **delta: str) -> str:
        return self.event(
            choices=[{"index": 0, "delta": {**delta, "content": content}, "finish_reason": finish}]
        )

    def event(self, **fields: Any) -> str:
        return f"data: {json.dumps(self.envelope('chat.completion.chunk', **fields))}\n\n"

    @property
    def interrupted(self) -> str:
        return f"\nThe run goes on, but cannot be followed here.{chat_render.footer(self.address)}"


def _usage(view: RunView) -> dict[str, int]:
    taken, given = view.usage.input_tokens, view.usage.output_tokens
    return {"prompt_tokens": taken, "completion_tokens": given, "total_tokens": taken + given}


@routes.get("/v1/models")
async def list_models(caller: Calling) -> dict[str, Any]:
    """The toolbox, as the one model."""
    names = [] if caller.service.tools is None else [caller.service.tools.name]
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "sagaplan"} for name in names]
    return {"object": "list", "data": models}


@routes.post("/v1/chat/completions", responses={200: {"content": {EventStream.media_type: {}}}})
async def complete_chat(
    caller: Calling,
    request: Request,
    body: Chat,
    idempotency_key: Annotated[str | None, Header(description="Makes the request safe to repeat.")] = None,
) -> Response:
    """Run the last user message as a goal. The reply is the answer, or a link to what waits for a person."""
    run, preface = await _run_for(caller, body.messages, idempotency_key)
    address = chat_render.link(caller.service.options.public_url or str(request.base_url), run.id)
    turn = _Turn(run, caller.service.toolbox().name, address, preface)
    if body.stream:
        usage = bool(body.stream_options and body.stream_options.include_usage)
        cut_short = turn.chunk(turn.interrupted, "stop") + "data: [DONE]\n\n"
        return EventStream(caller, _stream(turn, usage), cut_short=cut_short)
    try:
        await race(run.wait(), asyncio.sleep(_WAIT_SECONDS), caller.dismissal(), request.receive())
        await caller.service.identify(caller.secret)
        view = await run.status(values=False)
    except SagaplanError:
        # An error would invite the client to send the goal again.
        content, more = turn.interrupted.lstrip(), {}
    else:
        content, more = preface + chat_render.reply(view, address), {"usage": _usage(view)}
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
    return JSONResponse(turn.envelope("chat.completion", choices=[choice], **more))


async def _run_for(caller: Caller, messages: list[Message], key: str | None) -> tuple[Run, str]:
    if messages[-1].role != "user" or not messages[-1].text.strip():
        raise BadInput("The last message must be a user's, with text: it is the goal.")
    earlier = await _earlier(caller, messages)
    # "Yes, go ahead" must neither approve the waiting run nor start its twin.
    if earlier and not (await caller.service.store.read(runs.get, earlier)).ended:
        return Run(caller.service.session, earlier), _NOT_STARTED
    run_id = f"chat-{digest([caller.service.store.id, caller.person.name, key])[:16]}" if key else None
    return await caller.client.start(messages[-1].text, id=run_id, actor=caller.person, follows=earlier), ""


async def _earlier(caller: Caller, messages: list[Message]) -> str | None:
    shown = (chat_render.run_shown_in(one.text) for one in reversed(messages) if one.role == "assistant")
    if (run := next(filter(None, shown), None)) is None:
        return None
    try:
        await caller.service.store.read(authorization.check_followable, caller.person, run)
    except NotFound:
        return None
    return run


async def _stream(turn: _Turn, usage: bool) -> AsyncGenerator[str]:
    yield turn.chunk(turn.preface, role="assistant")
    try:
        view = await turn.run.status(values=False)
        after = view.last_event if turn.preface else 0
        if not (turn.preface and view.status in ("waiting", "needs_attention")):
            async for event in turn.run.events(after):
                if line := chat_render.progress(event):
                    yield turn.chunk(line)
                if event.type == "run_status" and event.data["status"] in ("waiting", "needs_attention"):
                    view = await turn.run.status(values=False)
                    if view.approvals or view.questions or view.attention:
                        break
        view = await turn.run.status(values=False)
    except SagaplanError:
        yield turn.chunk(turn.interrupted, "stop")
    else:
        yield turn.chunk(f"\n{chat_render.reply(view, turn.address)}", "stop")
        if usage:
            yield turn.event(choices=[], usage=_usage(view))
    yield "data: [DONE]\n\n"
