"""Lets the simulation, which speaks JSON, drive today's engine."""

import json

from pydantic import TypeAdapter

from sagaplan.engine import saved_state
from sagaplan.engine.commands import Command
from sagaplan.engine.core import Engine
from sagaplan.engine.decisions import Decision, Resolution, refusal
from sagaplan.engine.evaluation import evaluate
from sagaplan.engine.state import RunOptions
from sagaplan.engine.values import Value
from sagaplan.plan.checked import (
    CheckedPlan,
)
from sagaplan.plan.expr.environment import Environment
from sagaplan.plan.model import Plan

COMMAND = TypeAdapter(Command)


class Driver:
    """Whatever is not defined here goes straight to the engine."""

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def begin(self, salt, options, given, now):
        self.engine = Engine.begin(salt, RunOptions(**options), given=given, began=now, now=now, rules=1)

    def take_events(self):
        return [json.loads(event.model_dump_json()) for event in self.engine.take_events()]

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
            CheckedPlan(Plan(**plan)),
            Environment(inputs, results),
            open_value=lambda value: value.data,
            pack_value=lambda data: Value(data=data),
        )
        return json.loads(outcome.model_dump_json())

    def save(self):
        return saved_state.dump(self.engine.run)

    def load(self, saved):
        self.engine = Engine(saved_state.load(saved))
