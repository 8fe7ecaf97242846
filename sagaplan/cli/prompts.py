"""Prompts the person at the terminal for a run's approvals, answers and resolutions."""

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
_CORRECTABLE_CODES = ("INVALID_ANSWER", "WRONG_TYPE", "RESULT_NEEDED", "BAD_RESULT", "BAD_INPUT")
"""The codes of errors that the person can correct by typing something else."""


class Prompter:
    """Prompts for decisions, and sends them to the run."""

    def __init__(
        self, run: Run, terminal: Terminal | None, *, by: str | None, roles: Sequence[str], approve_all: bool
    ) -> None:
        self._run, self._terminal = run, terminal
        self._by, self._roles, self._auto_approve = by, roles, approve_all
        self.answered = False
        """Whether the person has answered. If so, a request that closes now was closed by that answer."""

    async def ask(self, pending: Sequence[RequestView] | StepView) -> bool:
        """Prompt for a group of requests, or for a call that needs attention.

        Returns True if it was decided, and False if it is left for later or for somebody else.
        """
        self.answered = False
        if isinstance(pending, StepView):
            show(reports.attention_details(pending))
            show(line(f"    {word:<9}{meaning}") for word, meaning in reports.resolutions(pending).items())
        else:
            show([*reports.request_details(pending[0]), *reports.siblings(pending)])
        while True:
            try:
                if isinstance(pending, StepView):
                    return await self._resolve(pending)
                return await (
                    self._answer(pending[0]) if pending[0].kind == "question" else self._decide(pending)
                )
            except (BadInput, Refused) as error:
                show([line((error.message, "red"))])
                if error.code not in _CORRECTABLE_CODES or self._terminal is None:
                    return False

    async def _decide(self, group: Sequence[RequestView]) -> bool:
        request, by, roles = group[0], self._by, self._roles
        if self._auto_approve:
            show([line(("Approving for you, because of --yes.", "bold"))])
            choice: str | None = "yes"
            self.answered = True
        else:
            words = ["yes", "no", *(["all"] if group[1:] else []), "later"]
            choice = await self._choose(f"Approve {request.step}?", words)
        if choice in ("yes", "all"):
            requests = request.request if choice == "yes" else [item.request for item in group]
            return (await self._run.approve(requests, by=by, roles=roles)).outcome == "accepted"
        if choice == "no" and (reason := await self._read_line("Why not? (optional)")) is not None:
            await self._run.reject(request.request, by=by, roles=roles, reason=reason.strip() or None)
            return True
        return False

    async def _answer(self, request: RequestView) -> bool:
        if not (
            text := await self._read_line(
                f"Your answer to {request.step} (or just Enter for later):", delay_input=True
            )
        ):
            return False
        value = read_value(text, request.args["returns"])
        await self._run.answer(request.request, value, by=self._by, roles=self._roles)
        return True

    async def _resolve(self, step: StepView) -> bool:
        choice = await self._choose(f"Resolve {step.id}?", [*reports.resolutions(step), "later"])
        if choice not in _ACTIONS:
            return False
        result = None
        if choice == "done" and step.status != "compensation_failed":
            if (text := await self._read_line("Its result, as JSON (optional):")) is None:
                return False
            result = read_value(text, None) if text.strip() else None
        await self._run.resolve(
            step.id, _ACTIONS[choice], result=result, by=self._by, attention_id=step.attention_id
        )
        return True

    async def _choose(self, question: str, words: Collection[str]) -> str | None:
        """Prompt until one of the words, or its first letter, is typed. There is no default."""
        prompt = f"{question} {', '.join(f'[{word[0]}]{word[1:]}' for word in words)}:"
        delay_input = True
        while (typed := await self._read_line(prompt, delay_input=delay_input)) is not None:
            for word in words:
                if typed.strip().lower() in (word, word[0]):
                    return word
            delay_input = False
        return None

    async def _read_line(self, prompt: str, *, delay_input: bool = False) -> str | None:
        self.answered = False
        typed = await self._terminal.ask(prompt, delay_input=delay_input) if self._terminal else None
        self.answered = True
        return typed
