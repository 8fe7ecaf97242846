"""What a node does. `lifecycle` has the path that all kinds share, and each kind has a module of its own."""
