"""A model-based test of whole lineages: a run, its revisions, its retry, and that one's retry.

The engine, the store, the ledger and the validation of revisions are real. Temporal is left out for speed.
`play.py` stands in for it, and for the tools, the model and the people. `world.py` is the oracle.
"""
