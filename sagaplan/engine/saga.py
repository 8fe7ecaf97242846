"""What a run knows about its plan beyond the steps, and hands on to its retry."""

from pydantic import BaseModel


class Saga(BaseModel, frozen=True):
    """A run and its retries are one saga, and its revisions are counted across all of them.

    That count is a revision's *generation*. The first plan is generation 0.
    """

    generation: int = 0
    origins: dict[str, int] = {}
    """By step, the generation that wrote it, unless that is 0."""
    outdated: list[int] = []
    """The generations that were written in view of a write that has since been compensated."""
    reflected: list[str] = []
    """The `reflect` steps on whose results the planner has ruled."""

    def origin(self, step: str) -> int:
        return self.origins.get(step, 0)

    def outdated_after(self, generation: int) -> "Saga":
        """A copy in which every later generation is outdated."""
        outdated = {*self.outdated, *range(generation + 1, self.generation + 1)}
        return self.model_copy(update={"outdated": sorted(outdated)})
