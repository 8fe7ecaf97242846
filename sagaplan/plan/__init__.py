"""The plan's model, references, policies and check."""
