"""What one run and one step cost in things done, which unlike times do not depend on the machine's load."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from sqlalchemy import Engine
from sqlalchemy.engine.default import DefaultDialect
from temporalio.converter import CompositePayloadConverter

from benchmarks.speed import graphs
from sagaplan import Plan
from sagaplan.plan import check
from tests.support.fixtures import history

_RUNS, _SHORT, _LONG = 10, 5, 25
_COUNTED = {
    "SQL statements": [(DefaultDialect, "do_execute"), (DefaultDialect, "do_executemany")],
    "transactions": [(Engine, "connect")],
    "jobs given to threads": [(ThreadPoolExecutor, "submit"), (threading.Thread, "start")],
    "wake-ups across threads": [(asyncio.BaseEventLoop, "call_soon_threadsafe")],
    "checks": [(check, "check_parsed")],
    "plans serialised": [(Plan, "model_dump"), (Plan, "model_dump_json")],
    "plans parsed": [(Plan, "model_validate")],
    "messages encoded": [(CompositePayloadConverter, "to_payloads")],
    "messages decoded": [(CompositePayloadConverter, "from_payloads")],
}
_IN_HISTORY = {
    "workflow tasks": "workflow_task_completed_event_attributes",
    "activities": "activity_task_scheduled_event_attributes",
    "local activities": "marker_recorded_event_attributes",
}


@contextmanager
def _counting():
    counted = Counter()

    def wrapped(name, function):
        def wrapper(*args, **kwargs):
            counted[name] += 1
            return function(*args, **kwargs)

        return wrapper

    with ExitStack() as stack:
        for name, places in _COUNTED.items():
            for owner, attribute in places:
                stack.enter_context(patch.object(owner, attribute, wrapped(name, getattr(owner, attribute))))
        yield counted


async def _of_chain(ours, length):
    run = ours.compile(graphs.chain(length))
    await run()
    with _counting() as counted:
        outcomes = [await run() for _ in range(_RUNS)]
    for outcome in outcomes:
        (events,) = await history(ours.client, outcome)
        for name, field in _IN_HISTORY.items():
            counted[name] += sum(event.HasField(field) for event in events)
    return {name: counted[name] / _RUNS for name in (*_IN_HISTORY, *_COUNTED)}


async def counts(rig):
    """A step's share is the difference between a long chain and a short one. The rest is the run's own."""
    print("\nThings done on SQLite, by the client and the worker together: for a step + for its run")
    for tool in ("read", "write", "inline"):
        ours = rig.ours[0].using(tool)
        short, long = await _of_chain(ours, _SHORT), await _of_chain(ours, _LONG)
        print(f"  {tool}")
        for name in short:
            step = (long[name] - short[name]) / (_LONG - _SHORT)
            print(f"    {name:<26}{step:>6.1f} +{short[name] - _SHORT * step:>6.1f}", flush=True)
