import pytest

from sagaplan import Context, Retry, ToolError
from tests.runs.hotel import Hotel

QUICK = Retry(attempts=3, delay=0.01)


@pytest.fixture
def ledger(tools):
    """Declares a few plain tools, and returns the list of what they did."""
    effects = []

    @tools.read
    def echo(value=None):
        return value

    @tools.read
    def refuse():
        raise ToolError("Out of stock.", code="NO_STOCK")

    @tools.write(retry=QUICK)
    async def book(ctx: Context, what: str) -> str:
        effects.append(f"book {what}")
        return what

    @book.compensate(retry=QUICK)
    async def unbook(ctx: Context, result: str | None) -> None:
        effects.append(f"unbook {result}")

    @tools.write(approval=False)
    async def mail(to: str) -> str:
        effects.append(f"mail {to}")
        return to

    return effects


@pytest.fixture
def hotel(tools):
    return Hotel(tools)
