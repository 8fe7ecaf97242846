"""The order of a plan's steps. Nothing here recurses, as a chain may be 1,000 steps long."""

from collections.abc import Iterator, Sequence


class Graph:
    """Steps go by their index. A set of steps is an integer with one bit for each."""

    def __init__(self, needs: Sequence[Sequence[int]]) -> None:
        self.needs = needs
        self.order: list[int] = [step for step, before in enumerate(needs) if not before]
        """Each step after all that it needs. Steps in or below a cycle are left out."""
        self.upstream = [0] * len(needs)
        self.downstream = [0] * len(needs)
        followers: list[list[int]] = [[] for _ in needs]
        for step, before in enumerate(needs):
            for need in before:
                followers[need].append(step)
        waiting = [len(before) for before in needs]
        for step in self.order:
            for follower in followers[step]:
                self.upstream[follower] |= self.upstream[step] | 1 << step
                waiting[follower] -= 1
                if not waiting[follower]:
                    self.order.append(follower)
        for step in reversed(self.order):
            for need in needs[step]:
                self.downstream[need] |= self.downstream[step] | 1 << step

    def cycles(self) -> Iterator[list[int]]:
        """Cycles that share no step. In each, a step needs the next, and the last needs the first."""
        ordered = set(self.order)
        seen = set(ordered)
        for step in range(len(self.needs)):
            trail = []
            while step not in seen:
                seen.add(step)
                trail.append(step)
                step = next(need for need in self.needs[step] if need not in ordered)
            if step in trail:
                yield trail[trail.index(step) :]


def first_of(steps: int) -> int:
    return (steps & -steps).bit_length() - 1
