"""Writing a rate, in Python and for a connector."""

import pytest

from sagaplan import Toolbox
from sagaplan.connectors import http_tools
from sagaplan.errors import SetupError, ToolDefinitionError

PERIODS = {"5/s": 1, "5 / Second": 1, "5/min": 60, "5/m": 60, "5/h": 3600, "5/2 hours": 7200, "5/0.5s": 0.5}


def declared(rate):
    connector = http_tools("crm", base_url="http://127.0.0.1:1", tools={"get": {"rate": rate}})
    return connector.get("crm.get")


@pytest.mark.parametrize(("text", "period"), PERIODS.items())
def test_a_rate_is_calls_and_a_period(text, period):
    for tool in (Toolbox("a").read(name="look", rate=text)(lambda: 1), declared(text)):
        assert (tool.rate.calls, tool.rate.period) == (5, period)


@pytest.mark.parametrize(
    "rate", [5, True, "", "5", "0/s", "-1/s", "0.5/s", "5/ms", "5/month", "5/0s", "5/1.2.3s"]
)
def test_anything_else_is_refused_where_it_is_written(rate):
    with pytest.raises(ToolDefinitionError, match="Tool 'look': rate: "):
        Toolbox("a").read(name="look", rate=rate)(lambda: 1)
    with pytest.raises(SetupError, match=r"tools\.get\.rate: "):
        declared(rate)
