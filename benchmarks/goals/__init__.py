"""Whether a model, given only what sagaplan sends it, reaches goals in a fictional company."""
