"""sagaplan beside bare Temporal, LangGraph and DBOS. Run from the checkout: make bench

It takes about 20 minutes, and `ARGS="--only chain fan"` runs a part. The engines take turns, for five rounds
after a warm-up (three for throughput, which is 100 runs of 5 no-ops). They run each uneven graph at the same
time. The report gives medians, with the least and the most.

- sagaplan runs as shipped, on the tuned development server. The plan is checked once, the events and the
  ledger are written, and every commit is synced.
- Temporal runs one activity a step, outside the sandbox, with no record but the history. "Tuned" is the same
  server as sagaplan's, with eager start. "Stock" is the development server with its defaults.
- LangGraph writes checkpoints to PostgreSQL with `durability="sync"`.
- DBOS uses PostgreSQL, and runs a graph as rounds of concurrent steps.

A crash may repeat the last second of sagaplan's `inline` reads, whereas LangGraph and DBOS record every step.

A sagaplan step is one activity, as on bare Temporal. A run adds a local activity for the check, and one that
records its end. That last one is a whole round trip on purpose, so that the store never says what Temporal
has not committed. A write adds two synced commits, one before it and one after.
"""
