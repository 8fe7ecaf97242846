"""The work that every engine is given."""

import asyncio
import random
from dataclasses import dataclass, field
from typing import Protocol


@dataclass
class Node:
    id: str
    needs: list[str] = field(default_factory=list)
    seconds: float = 0.0


class Engine(Protocol):
    name: str

    def compile(self, graph: list[Node]):
        """Return an async function that runs the graph once. Compiling is not timed."""


class Work:
    """Counts the steps, so that an engine that skips some cannot look quick."""

    done = 0

    @classmethod
    async def step(cls, seconds: float) -> int:
        if seconds:
            await asyncio.sleep(seconds)
        cls.done += 1
        return 1


def chain(length: int) -> list[Node]:
    return [Node(f"s{at}", [f"s{at - 1}"] if at else []) for at in range(length)]


def fan(width: int) -> list[Node]:
    return [Node(f"s{at}") for at in range(width)]


def uneven(seed: int, size: int = 30) -> list[Node]:
    """Each step takes 0.1 to 2 s, and needs up to two earlier ones."""
    chance, graph = random.Random(seed), []
    for at in range(size):
        needs = chance.sample([node.id for node in graph], min(at, chance.randint(0, 2)))
        graph.append(Node(f"s{at}", needs, round(chance.uniform(0.1, 2), 2)))
    return graph


def critical_path(graph: list[Node]) -> float:
    ends: dict[str, float] = {}
    for node in graph:
        ends[node.id] = node.seconds + max((ends[need] for need in node.needs), default=0)
    return max(ends.values())
