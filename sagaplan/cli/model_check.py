"""The doctor's check of the model: it asks for a plan and for a tool call, as a worker would."""

from typing import Literal

from sagaplan.engine.values import Value
from sagaplan.errors import SagaplanError, SetupError
from sagaplan.llm.exchange import ModelError, UsageCounter
from sagaplan.llm.settings import ModelSettings
from sagaplan.plan.durations import format_duration
from sagaplan.planner.drafting import Goal
from sagaplan.planner.planner import Planner
from sagaplan.planner.tasks import Task, Transcript
from sagaplan.tools.toolbox import Toolbox

_SECONDS_PER_CALL = 60.0
_GOAL = "Find the temperature in Oslo."


async def check_model() -> tuple[Literal["ok", "warning", "skipped"], str]:
    """A server that refuses a request fails the check. A model that answers badly earns a warning."""
    settings = ModelSettings.load()
    if not (settings.configured or settings.openai_base_url):
        advice = "To plan from goals, set SAGAPLAN_MODEL, and OPENAI_BASE_URL or OPENAI_API_KEY."
        return "skipped", f"None is set, so only plan files and playbooks run. {advice}"
    names = filter(None, (settings.require()[1], settings.fallback_model))
    results = [await _try_model(settings, name) for name in names]
    return "ok" if all(ok for ok, _ in results) else "warning", " ".join(text for _, text in results)


async def _try_model(settings: ModelSettings, name: str) -> tuple[bool, str]:
    tools = Toolbox("doctor")

    @tools.read
    def get_temperature(city: str) -> float:
        """The temperature in a city, in degrees Celsius."""
        return 4.0

    timeout = min(settings.model_timeout, _SECONDS_PER_CALL)
    overrides = {"model_attempts": 1, "model_timeout": timeout}
    planner, usage = (
        Planner(tools, model=settings.for_only(name).model_copy(update=overrides)),
        UsageCounter(),
    )
    task = Task(f"{_GOAL} Use the tool.", tools={tool.name: tool for tool in tools})
    stage = "a plan"
    try:
        faults = [await _try_plan(planner, usage)]
        stage = "a tool call"
        faults.append(await _try_tool_call(planner, task, usage))
    except ModelError as error:
        raise SetupError(f"{name}, asked for {stage}: {error.message}", code=error.code) from None
    finally:
        await planner.close()
    if any(faults):
        return False, f"{name} answers, but {', and '.join(filter(None, faults))}. Try a stronger model."
    seconds = format_duration(sum(call.seconds for call in usage.calls))
    return True, f"{name} wrote a plan and called a tool in {seconds}."


async def _try_plan(planner: Planner, usage: UsageCounter) -> str | None:
    try:
        await planner.draft(Goal(_GOAL), usage)
    except ModelError:
        raise
    except SagaplanError as error:
        return f"it wrote no valid plan for a simple goal ({error.code})"
    return None


async def _try_tool_call(planner: Planner, task: Task, usage: UsageCounter) -> str | None:
    first = await planner.run_task_turn(task, Transcript(), usage, turn=1, last=False)
    if not first.calls:
        return "it made no valid tool call, which task steps need"
    # Many servers take the first turn, and refuse the history in the second.
    results = {(1, number): Value(data=4.0) for number in range(1, len(first.calls) + 1)}
    await planner.run_task_turn(task, Transcript([first], results), usage, turn=2, last=False)
    return None
