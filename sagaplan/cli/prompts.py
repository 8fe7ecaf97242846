"""Putting a run's requests to the person at the terminal."""

from collections.abc import Collection, Sequence

from sagaplan.cli import reports
from sagaplan.cli.lines import line, show
from sagaplan.cli.terminal import Terminal
from sagaplan.engine.decisions import Action
from sagaplan.errors import BadInput, Refused
from sagaplan.plan.check.inputs import read_value
from sagaplan.starter import Run
from sagaplan.store.views import RequestView, StepView

_ACTIONS: dict[str, Action] = {"retry": "retry", "done": "done", "fail": "fail", "abandon": "abandon"}
_MENDABLE = ("INVALID_ANSWER", "WRONG_TYPE", "RESULT_NEEDED", "BAD_RESULT", "BAD_INPUT")
"""Refusals that the person may get past by typing something else."""


class Asker:
    """`ask` returns whether the matter is settled. If it is not, it is left for somebody else."""

    def __init__(
        self, run: Run, terminal: Terminal | None, *, by: str | None, roles: Sequence[str], approves_all: bool
    ) -> None:
        self._run, self._terminal = run, terminal
        self._by, self._roles, self._approves_all = by, roles, approves_all
        self.answered = False
        """Whether the person's word is on its way, so that a request that closes now closes by it."""

    async def ask(self, matter: Sequence[RequestView] | StepView) -> bool:
        self.answered = False
        if isinstance(matter, StepView):
            show(reports.trouble(matter))
            show(line(f"    {word:<9}{meaning}") for word, meaning in reports.resolutions(matter).items())
        else:
            show([*reports.request(matter[0]), *reports.siblings(matter)])
        while True:
            try:
                if isinstance(matter, StepView):
                    return await self._resolve(matter)
                return await (
                    self._answer(matter[0]) if matter[0].kind == "question" else self._decide(matter)
                )
            except (BadInput, Refused) as error:
                show([line((error.message, "red"))])
                if error.code not in _MENDABLE or self._terminal is None:
                    return False

    async def _decide(self, group: Sequence[RequestView]) -> bool:
        asked, by, roles = group[0], self._by, self._roles
        if self._approves_all:
            show([line(("Approving for you, because of --yes.", "bold"))])
            choice: str | None = "yes"
            self.answered = True
        else:
            words = ["yes", "no", *(["all"] if group[1:] else []), "later"]
            choice = await self._choose(f"Approve {asked.step}?", words)
        if choice in ("yes", "all"):
            requests = asked.request if choice == "yes" else [one.request for one in group]
            return (await self._run.approve(requests, by=by, roles=roles)).outcome == "accepted"
        if choice == "no" and (reason := await self._type("Why not? (optional)")) is not None:
            await self._run.reject(asked.request, by=by, roles=roles, reason=reason.strip() or None)
            return True
        return False

    async def _answer(self, asked: RequestView) -> bool:
        if not (
            text := await self._type(f"Your answer to {asked.step} (or just Enter for later):", fresh=True)
        ):
            return False
        value = read_value(text, asked.args["returns"])
        await self._run.answer(asked.request, value, by=self._by, roles=self._roles)
        return True

    async def _resolve(self, step: StepView) -> bool:
        choice = await self._choose(f"Resolve {step.id}?", [*reports.resolutions(step), "later"])
        if choice not in _ACTIONS:
            return False
        result = None
        if choice == "done" and step.status != "compensation_failed":
            if (text := await self._type("Its result, as JSON (optional):")) is None:
                return False
            result = read_value(text, None) if text.strip() else None
        await self._run.resolve(step.id, _ACTIONS[choice], result=result, by=self._by)
        return True

    async def _choose(self, question: str, words: Collection[str]) -> str | None:
        """A word or its first letter. There is no default."""
        prompt = f"{question} {', '.join(f'[{word[0]}]{word[1:]}' for word in words)}:"
        fresh = True
        while (typed := await self._type(prompt, fresh=fresh)) is not None:
            for word in words:
                if typed.strip().lower() in (word, word[0]):
                    return word
            fresh = False
        return None

    async def _type(self, prompt: str, *, fresh: bool = False) -> str | None:
        self.answered = False
        typed = await self._terminal.ask(prompt, fresh=fresh) if self._terminal else None
        self.answered = True
        return typed
