"""Seeded runs under real faults, judged by what the outside world saw. Run it with `make chaos`.

It starts PostgreSQL behind PgBouncer in transaction mode, a Temporal server and two worker processes, and
takes 200 runs through them, 20 at a time. Most runs fail, because their plans are made to. About half of
those that do not complete are retried, and a run and its retries are judged together.

A fault kills a worker or Temporal, crashes PostgreSQL, freezes a worker for up to 36 s, or hangs every open
connection to the store. A server stays away for up to 12 s, and faults of different kinds overlap. The
outside world refuses what a frozen worker's attempts do after it wakes, as the manual asks of real tools.

A run is stuck after 400 s with no progress. Recovery is the time until another worker has declared a killed
write lost, where no other fault came between. The command exits with 1 if it finds any violation.

The seed fixes the plans and the order of the faults, but not how they interleave. Faults come by the clock,
so a loaded machine gets more of them. Seeds 1 to 4 in the manual ran with `--faults 30`.
"""
