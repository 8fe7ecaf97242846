"""Turns a goal into a checked plan, and makes the other model calls of a run: replanning and tasks.

A tool's description is cut at 2,000 tokens. Each failed draft, and a failed step, doubles the number of tools
that are shown. The others are listed by name, up to 8,000 characters.

Tokens are estimated at four ASCII characters or one Chinese character each. The replanner sees a new result
whole if it takes at most a sixth of SAGAPLAN_CONTEXT_TOKENS, and the results that it has already seen share a
sixteenth. Any other is given as its type, its size and a sample.
"""
