"""Projects that `sagaplan init` copies out. They use the public API only.

Each is a folder with a sagaplan.toml and a README.md, whose title and first command `init` shows.
What an example makes as it runs goes in its folder `data`, which is never copied.
"""
