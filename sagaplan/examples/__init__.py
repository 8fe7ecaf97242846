"""Projects to copy out and change. They use the public API only."""
