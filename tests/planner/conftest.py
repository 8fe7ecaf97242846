from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from sagaplan import Toolbox
from sagaplan.planner.planner import Planner
from sagaplan.testing import ScriptedModel
from tests.planner.desk import Desk


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def desk() -> Desk:
    return Desk()


@pytest.fixture
async def planner_for(model: ScriptedModel, desk: Desk) -> AsyncIterator[Callable[..., Planner]]:
    made: list[Planner] = []

    def make(tools: Toolbox | None = None, playbooks: Path | None = None, **settings: Any) -> Planner:
        made.append(Planner(tools or desk.tools, playbooks=playbooks, model=model.settings(**settings)))
        return made[-1]

    yield make
    for planner in made:
        await planner.close()


@pytest.fixture
def planner(planner_for: Callable[..., Planner]) -> Planner:
    return planner_for()
