"""What happens next in a run, decided without I/O.

Outcomes, decisions and the time go in, and commands and events come out. Each command gets exactly one
outcome. The engine stores no results. A tool's policy is copied into the accepted plan and its code runs in
activities, so a replay never reads the live toolbox.

Read `machine.py` first, and then `core.py`, the interface that the workflow drives. `scheduler.py` picks the
next thing to do, `scope.py` and `blocks.py` run graphs of steps, and `nodes/` has a module for each kind of
step. `compensation.py` rolls back. `carryover.py`, `resume.py` and `saga.py` hand a run on to its retry.

One call from start to finish
-----------------------------

Take the step `{id: pay, tool: charge, args: {cents: "${order.cents}"}}`, where `charge` needs approval.

1. When `order` has ended, `scope.py` creates the node for `pay`.
2. The node is `binding`. An `Evaluate` command fills in the reference (`workflows/evaluator.py`).
3. It is `preparing`. A `Prepare` command becomes an activity, which validates the arguments, runs the tool's
   `prepare` and finds out whether approval is needed (`activities/reads.py`).
4. It is `staged` and then `asking`. `approvals.py` opens a request, whose id is a digest of the final
   arguments. `sagaplan approve` sends the signal `decide`, and that vote closes the request.
5. It is `running`. An `Invoke` command becomes an activity named `charge`, which claims an attempt in the
   ledger, calls the function and records the result (`activities/writes.py`).
6. It is `done`. The scope notes the write for a rollback, and starts the steps that waited for `pay`.

If a later step fails, a `Compensate` command for `pay` takes the same way through the ledger.
"""
