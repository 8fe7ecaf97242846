"""A project's folder: its sagaplan.toml, its .env and the tools that they name."""
