from contextlib import AsyncExitStack

import pytest

from tests.api.browser import browsing
from tests.api.desk import Desk


@pytest.fixture
async def bare(settings, database_url, tools):
    """A server with no tokens and no worker."""
    async with AsyncExitStack() as stack:
        desk = Desk(settings.model_copy(update={"database_url": database_url}), tools, stack)
        await desk.open()
        yield desk


@pytest.fixture
async def desk(model, bare):
    await bare.hire()
    await bare.work()
    return bare


@pytest.fixture
async def browser(desk):
    async with browsing(desk) as opened:
        yield opened


@pytest.fixture
async def page(desk, browser):
    """The list of runs, as an admin who also has the role `finance`."""
    await desk.hire({"root": ["admin", "finance"]})
    return await browser.sign_in("root")
