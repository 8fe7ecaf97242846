"""The dependency graph of a plan's steps. It uses no recursion, because a chain may be 1,000 steps long."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from sagaplan.caching import cached_property

K = TypeVar("K", bound=Hashable)


class Graph(Generic[K]):
    """Which steps each step needs. The key is a step's id, or its index while ids may still be duplicated.

    A set of steps is given as a mask: an integer with one bit for each step.
    """

    def __init__(self, needs: Mapping[K, Sequence[K]]) -> None:
        self.needs = needs
        self.dependants: dict[K, list[K]] = {step: [] for step in needs}
        for step, needed in needs.items():
            for need in needed:
                self.dependants[need].append(step)

    @cached_property
    def order(self) -> list[K]:
        """The steps in topological order. Steps in a cycle, or downstream of one, are left out."""
        order = [step for step, needed in self.needs.items() if not needed]
        waiting = {step: len(needed) for step, needed in self.needs.items()}
        for step in order:
            for dependant in self.dependants[step]:
                waiting[dependant] -= 1
                if not waiting[dependant]:
                    order.append(dependant)
        return order

    @cached_property
    def upstream(self) -> dict[K, int]:
        """For each step, the mask of the steps that it needs, directly or indirectly."""
        return self._transitive_masks(self.order, self.dependants)

    @cached_property
    def downstream(self) -> dict[K, int]:
        """For each step, the mask of the steps that need it, directly or indirectly."""
        return self._transitive_masks(reversed(self.order), self.needs)

    def _transitive_masks(self, order: Iterable[K], edges: Mapping[K, Sequence[K]]) -> dict[K, int]:
        reached = dict.fromkeys(self.needs, 0)
        for step in order:
            for other in edges[step]:
                reached[other] |= reached[step] | self._bits[step]
        return reached

    @cached_property
    def _bits(self) -> dict[K, int]:
        return {step: 1 << index for index, step in enumerate(self.needs)}

    def mask(self, steps: Iterable[K]) -> int:
        return sum(self._bits[step] for step in set(steps))

    def members(self, mask: int) -> Iterator[K]:
        """Yield the steps in a mask, in the order in which the graph was given them."""
        return (step for step, bit in self._bits.items() if bit & mask)

    def cycles(self) -> Iterator[list[K]]:
        """Yield cycles that share no step.

        Each step in a cycle needs the next, and the last needs the first.
        """
        ordered = set(self.order)
        seen = set(ordered)
        for step in self.needs:
            trail = []
            while step not in seen:
                seen.add(step)
                trail.append(step)
                step = next(need for need in self.needs[step] if need not in ordered)
            if step in trail:
                yield trail[trail.index(step) :]
