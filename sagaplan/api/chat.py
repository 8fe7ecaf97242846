"""The OpenAI-compatible routes, which run a user's message as a goal.

System messages, images and sampling options are ignored. A conversation is recognised by the link to a run
in its latest reply. A streamed reply gets a line as each step ends.
"""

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
from sagaplan.api.routing import CurrentCaller, router
from sagaplan.api.service import Caller
from sagaplan.api.streams import EventStream, race
from sagaplan.client.run import Run
from sagaplan.errors import BadInput, NotFound, SagaplanError
from sagaplan.plan.jsondata import digest
from sagaplan.store import authorization, runs
from sagaplan.store.views import RunView

routes = router("Chat")

_WAIT_SECONDS = 300
"""This is shorter than the OpenAI clients' own timeout, after which they would send the goal again."""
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
    model: str | None = Field(
        None, description="Any name is accepted, because a server has only one toolbox."
    )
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
    input_tokens, output_tokens = view.usage.input_tokens, view.usage.output_tokens
    return {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }


@routes.get("/v1/models")
async def list_models(caller: CurrentCaller) -> dict[str, Any]:
    """List the toolbox as the only model."""
    names = [] if caller.service.tools is None else [caller.service.tools.name]
    models = [{"id": name, "object": "model", "created": 0, "owned_by": "sagaplan"} for name in names]
    return {"object": "list", "data": models}


@routes.post("/v1/chat/completions", responses={200: {"content": {EventStream.media_type: {}}}})
async def complete_chat(
    caller: CurrentCaller,
    request: Request,
    body: Chat,
    idempotency_key: Annotated[str | None, Header(description="Makes the request safe to repeat.")] = None,
) -> Response:
    """Run the last user message as a goal. The reply is the answer, or a link to what waits for a person."""
    run, preface = await _run_for(caller, body.messages, idempotency_key)
    address = chat_render.link(caller.service.session.settings.public_url or str(request.base_url), run.id)
    turn = _Turn(run, caller.service.toolbox().name, address, preface)
    if body.stream:
        usage = bool(body.stream_options and body.stream_options.include_usage)
        interrupted_message = turn.chunk(turn.interrupted, "stop") + "data: [DONE]\n\n"
        return EventStream(caller, _stream(turn, usage), interrupted_message=interrupted_message)
    try:
        await race(
            run.wait(),
            asyncio.sleep(_WAIT_SECONDS),
            caller.wait_for_shutdown_or_revocation(),
            request.receive(),
        )
        await caller.service.identify(caller.secret)
        view = await run.status(values=False)
    except SagaplanError:
        # An error response would make the client send the goal again.
        content, extra_fields = turn.interrupted.lstrip(), {}
    else:
        content, extra_fields = preface + chat_render.reply(view, address), {"usage": _usage(view)}
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
    return JSONResponse(turn.envelope("chat.completion", choices=[choice], **extra_fields))


async def _run_for(caller: Caller, messages: list[Message], key: str | None) -> tuple[Run, str]:
    """Start a run for the last message, unless the conversation's earlier run has not ended.

    Returns the run, and the text to put before the reply.
    """
    if messages[-1].role != "user" or not messages[-1].text.strip():
        raise BadInput("The last message must be a user's, with text: it is the goal.")
    earlier = await _earlier_run_id(caller, messages)
    # A reply such as "Yes, go ahead" must neither approve the waiting run nor start a duplicate of it.
    if earlier and not (await caller.service.store.read(runs.get, earlier)).ended:
        return Run(caller.service.session, earlier), _NOT_STARTED
    run_id = f"chat-{digest([caller.service.store.id, caller.person.name, key])[:16]}" if key else None
    return await caller.client.start(messages[-1].text, id=run_id, actor=caller.person, follows=earlier), ""


async def _earlier_run_id(caller: Caller, messages: list[Message]) -> str | None:
    """Return the run that the latest reply links to, if the caller may follow up on it."""
    linked = (
        chat_render.linked_run_id(message.text)
        for message in reversed(messages)
        if message.role == "assistant"
    )
    if (run := next(filter(None, linked), None)) is None:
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
