"""From a goal to a checked plan, and all else that is asked of the model."""
