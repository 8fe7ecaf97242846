"""The stages that a worker takes a call's arguments through, without Temporal."""

import asyncio
import inspect
import json

from sagaplan.activities.arguments import context_for, for_invoke, for_prepare
from sagaplan.engine.commands import Invoke, Prepare
from sagaplan.engine.values import Value
from sagaplan.messages import RunRef
from sagaplan.plan.policy import Actor

RUN = RunRef.model_construct(id="run", actor=Actor())


def stored(data):
    return json.loads(json.dumps(data, allow_nan=False))


def command(kind, tool, **more):
    policy = tool.spec.policy
    return kind(
        tool=tool.name, policy=policy, key="key", attempt_policy=policy.attempt_policy, args=Value(), **more
    )


def context(tool, final):
    return context_for(tool, command(Invoke, tool), RUN, 1, stored(final))


def finish(job):
    returned = job()
    return asyncio.run(returned) if inspect.iscoroutine(returned) else returned


def prepare(tool, given, edits=None, shown=None):
    return for_prepare(tool, command(Prepare, tool, edits=edits), stored(given), shown or {})


def call_prepared(tool, prepared, deployed=None):
    """Call the function with prepared arguments. `deployed` is what the tool has become since."""
    live = deployed or tool
    call = for_invoke(live, command(Invoke, tool, final=True), stored(prepared.final), stored(prepared.given))
    return finish(live.call_job(context(live, call.final), call.keywords))
