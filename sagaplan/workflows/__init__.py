"""The deterministic side of Temporal. It acts on what the engine decides."""
