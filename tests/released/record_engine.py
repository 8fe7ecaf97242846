"""Record what release 0.1.0's engine does. It runs under that release only:

git archive 0bc86d2 | tar -x -C RELEASE
PYTHONPATH=RELEASE python tests/released/record_engine.py FOLDER
"""

# ruff: noqa: I001 (it imports modules that only the release has)

import json
import lzma
import sys
from collections import defaultdict
from pathlib import Path

from pydantic import TypeAdapter
from simulation import Dice, digest, simulate

from sagaplan.engine.commands import Command
from sagaplan.engine.core import Engine
from sagaplan.engine.decisions import Decision, Resolution, refusal
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.graph import Graph
from sagaplan.engine.state import RunState, Terms
from sagaplan.engine.values import Value
from sagaplan.plan.model import Plan

SEEDS = 4000
STATES = 600
COMMAND, STATE = TypeAdapter(Command), TypeAdapter(RunState)


class ReleasedDriver:
    def __getattr__(self, name):
        return getattr(self.engine, name)

    def begin(self, salt, options, given, now):
        self.engine = Engine.begin(salt, Terms(**options), given=given, began=now, now=now)

    def take_events(self):
        return [json.loads(fact.model_dump_json()) for fact in self.engine.take_facts()]

    def take_commands(self, room):
        return [json.loads(command.model_dump_json()) for command in self.engine.take_commands(room)]

    def answer(self, command, outcome):
        command = COMMAND.validate_python(command)
        self.engine.answer(command, command.answer(**outcome))

    def decide(self, said):
        self.engine.decide(Decision(**said))

    def resolve(self, said):
        self.engine.resolve(Resolution(**said))

    def refuse(self, event, sender, message):
        self.engine.refuse(event, sender, refusal("MALFORMED_DECISION", message))

    def evaluate(self, command, plan, results, inputs):
        outcome = evaluate(
            COMMAND.validate_python(command),
            Graph(Plan(**plan)),
            results | {"inputs": inputs},
            open_value=lambda value: value.data,
            seal=lambda data: Value(data=data),
        )
        return json.loads(outcome.model_dump_json())

    def save(self):
        return STATE.dump_json(self.engine.run)

    def load(self, saved):
        self.engine = Engine(STATE.validate_json(saved))


def saved_state(seed):
    """The engine's state before one of the moves of a seed, as a run that continues as new saves it."""
    states = []
    simulate(ReleasedDriver(), seed, lambda run: states.append([run.salt, run.moves, run.driver.save()]))
    salt, move, state = Dice(seed).pick(*states)
    return {"seed": seed, "salt": salt, "move": move, "state": state.decode()}


def main(folder):
    digests, fields = [], defaultdict(set)
    for seed in range(SEEDS):
        logs = simulate(ReleasedDriver(), seed)
        digests.append(digest(logs))
        for event in (one for log in logs for entry in log if isinstance(entry, list) for one in entry[0]):
            fields[event["type"]] |= {*event["data"], *event["values"]}
    (folder / "digests.txt").write_text("\n".join(digests) + "\n")
    listed = {kind: sorted(names) for kind, names in sorted(fields.items())}
    (folder / "event_data.json").write_text(json.dumps(listed, indent=1) + "\n")
    states = "\n".join(json.dumps(saved_state(seed)) for seed in range(STATES))
    (folder / "states.jsonl.xz").write_bytes(lzma.compress(states.encode()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
