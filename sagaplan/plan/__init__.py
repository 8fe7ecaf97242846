"""Plans: the data model, references, tool policies, the check and the dry run.

To add a kind of step:

1. In `plan/parts.py`, add its keys to `Step` with `added()`, which leaves an unset key out of the JSON,
   because sizes are replayed. Add its name to `StepKind` and `KIND_KEYS`. If a key can contain references,
   list it in `Step.references`.
2. Give it a class in `plan/checked.py`, and add that to the union `CheckedStep`.
3. Give it a state class in `engine/nodes/state.py`, and add that to the union `CallDetail`. Put its behaviour
   in a module in `engine/nodes/`. Add any new status or move to the tables in `engine/machine.py`.
4. Run `make lint`. mypy lists each `match` that does not handle the new kind yet.
5. Teach the loader which of its keys take text or a duration (`plan/loader.py`). Teach the check its keys
   (`plan/check/rules.py`, `ignored.py`), its references (`dataflow.py`) and its result's type (`names.py`).
6. Describe it for editors (`plan/editor_schema.py`), for the model (`planner/rules.py` and
   `fingerprints.py`), for the page (`api/static/graph.js`) and in docs/plans.md.
7. If it needs I/O, add a command to `engine/commands.py`, its activity's name to `workflows/ui_text.py`, and
   a handler to `activities/registry.py`.
8. Add it to the random plans in `tests/lineages/` and `tests/chaos/`, and to `tests/replay/scenarios.py`.

A new kind needs no workflow patch, since no run in flight can have one.
"""
