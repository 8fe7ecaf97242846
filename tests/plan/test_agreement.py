"""For a literal, the check, the run and the jsonschema library give the same verdict."""

import random
from typing import Any

from jsonschema import Draft202012Validator

from sagaplan.plan.check import check
from sagaplan.plan.check.types import KINDS
from sagaplan.plan.policy import ToolSpec
from sagaplan.plan.schemas import SchemaValidator


def some_value(rng: random.Random, depth: int) -> Any:
    form = rng.randrange(4) if depth else None
    if form == 0:
        return [some_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if form == 1:
        return {name: some_value(rng, depth - 1) for name in rng.sample("ab", rng.randrange(3))}
    return rng.choice([None, True, 0, 1, 2.5, "a", "b"])


def some_schema(rng: random.Random, depth: int) -> dict[str, Any]:
    keywords: dict[str, Any] = {
        "type": rng.sample(list(KINDS), rng.choice([1, 3])),
        "enum": [some_value(rng, 1), some_value(rng, 0)],
        "minimum": 1,
        "maxItems": 1,
        "required": [rng.choice("ab")],
    }
    if depth:
        one, other = some_schema(rng, depth - 1), some_schema(rng, depth - 1)
        keywords |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], (one, other))
        keywords |= {"items": one, "not": one, "additionalProperties": rng.choice([False, one])}
        keywords |= {"properties": {"a": one, "b": other}, "patternProperties": {"a": other}}
    chosen = rng.sample(list(keywords.items()), rng.randrange(4))
    return {key: list(value) if isinstance(value, tuple) else value for key, value in chosen}


def test_a_literal_is_refused_exactly_when_its_schema_refuses_it() -> None:
    rng, verdicts = random.Random(0), []
    for _ in range(1500):
        schema, args = {"properties": {"x": some_schema(rng, 2)}}, {"x": some_value(rng, 2)}
        valid = Draft202012Validator(schema).is_valid(args)
        tools = {"t": ToolSpec(name="t", input_schema=schema)}
        assert check({"steps": [{"id": "a", "tool": "t", "args": args}]}, tools).ok == valid, (schema, args)
        assert (not SchemaValidator(schema).errors(args)) == valid, (schema, args)
        verdicts.append(valid)
    assert 500 < sum(verdicts) < 1000
