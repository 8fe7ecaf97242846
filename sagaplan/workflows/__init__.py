"""The deterministic side of Temporal. It acts on what the engine decides.

The client writes a run's row before it starts the workflow, and readers reconcile open rows with Temporal.

The ledger alone decides whether a write may run. The workflow never guesses a write's outcome from a timeout.
It schedules the activity again, and the ledger returns the recorded outcome, grants another attempt, or says
that one is still running. A tool's activity has a Temporal timeout 30 s longer than the tool's own, because
the activity enforces the real one and must outlive it to record what happened.

The record is built from events, off the critical path (`event_buffer.py`). Routine events travel with a
tool's activity, whose worker writes them in the background. Those that someone waits for go in a
`sagaplan.record` activity. The store updates its tables of steps and requests in the same transaction. Each
event draws its id from `workflow.random()`, so adding, dropping or reordering one needs a patch.

Large values stay in SQL. The workflow fills in references itself while all that they touch is under 16 KiB
and at hand. Otherwise the same function runs in a `sagaplan.evaluate` activity.

History stays short. Past 8,000 events or 10 MiB, the workflow lets its activities end, saves the engine's
state and continues as new. It does not wait for a slow call until 25,000 events or 25 MiB, about half of
Temporal's limits. From then on, other branches pause until that call ends. Only `RunState` is carried over,
so the dispatcher, the router, the event buffer and the evaluator start afresh.
"""
