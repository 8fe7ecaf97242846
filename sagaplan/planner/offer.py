"""The tools that the model is shown in one conversation."""

from collections.abc import Iterable, Sequence

from sagaplan.plan.model import Plan
from sagaplan.plan.parts import walk
from sagaplan.plan.policy import Actor, ToolSpec
from sagaplan.planner.tool_selection import Catalogue
from sagaplan.planner.type_notation import Notation


class OfferedTools:
    """The tools that the actor may use (`usable`), and those that the model has been shown (`shown`).

    If the toolbox is large, only the tools that are most relevant to the goal are shown.
    """

    def __init__(self, catalogue: Catalogue, actor: Actor, goal: str, size: int) -> None:
        self.usable = {name: spec for name, spec in catalogue.specs.items() if actor.may_use(spec.policy)}
        self.shown: dict[str, ToolSpec] = {}
        self.playbooks: dict[str, Plan] = {}
        """The playbooks that the model is told it may use as steps."""
        self.notation = Notation()
        self._catalogue, self._goal, self._size = catalogue, goal, size
        self.widen("")

    def hidden(self, hint: str = "") -> list[str]:
        """Return the usable tools that are not shown, the most relevant to the hint and the goal first."""
        names = [name for name in self.usable if name not in self.shown]
        return names and self._catalogue.best(f"{hint[:2000]}\n{self._goal}", len(names), names)

    def request(self, wanted: Sequence[str]) -> list[ToolSpec]:
        """Show the tools that the model names. Words that name none are searched for."""
        added = self.add(wanted)
        words = " ".join(name for name in wanted if name not in self.usable)
        return added + (self.add(self.hidden(words)[: self._size]) if words else [])

    def widen(self, hint: str) -> list[ToolSpec]:
        """Show more tools, enough to double their number, and return the new ones.

        `hint` is text that suggests what is missing, such as the model's last reply.
        """
        count = max(self._size, len(self.shown))
        return self.add(
            self.usable if len(self.usable) - len(self.shown) <= count else self.hidden(hint)[:count]
        )

    def add(self, names: Iterable[str]) -> list[ToolSpec]:
        """Show these tools and the tools that they require. Return those that were not shown before."""
        added, pending = [], list(names)
        while pending:
            name = pending.pop()
            if name in self.usable and name not in self.shown:
                added.append(spec := self.shown.setdefault(name, self.usable[name]))
                pending += (needed for group in spec.policy.requires for needed in group)
        return added


def tools_in(plan: Plan) -> list[str]:
    """Return the names of the tools that a plan's steps, fallbacks and tasks use."""
    named = ((step.tool, step.fallback and step.fallback.tool, *step.tools) for step in walk(plan.steps))
    return [name for names in named for name in names if name]
