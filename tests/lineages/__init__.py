"""A model-based test of whole lineages: a run, its revisions, its retry, and that one's retry.

The engine, the store, the ledger and the validation of revisions are real. Temporal is left out for speed.
`play.py` stands in for it, and for the tools, the model and the people. `world.py` is the oracle.

The oracle sees only what tools, people and the model see. After a change to retries or replanning, play seeds
0 to 99,999 with `python -m tests.lineages 100000`, because a fault may show in only a few of them. `--nested`
adds blocks, loops, callbacks and locks.
"""
