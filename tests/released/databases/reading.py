"""Reading the store that the environment names, through the public interfaces alone.

The recorder and the tests call the same functions, so that their results can be compared.
"""

from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from sagaplan import Client, Run, SagaplanError
from tests.released.commands import command, served

SEARCHES = [
    ["pumps that overheat"],
    ["EQ-0001"],
    ["轴承过热"],
    ["flooded cellar", "--where", "fraud=true", "--where", "team=plant"],
]


async def runs(names: list[str]) -> dict[str, Any]:
    async with await Client.connect() as client:
        return {
            "list": _as_json(await client.runs()),
            "failed": [run.id for run in await client.runs(status="failed")],
            "page": [run.id for run in await client.runs(limit=3, before=names[-2])],
            "approvals": _as_json(await client.approvals()),
            "runs": {name: await _run(client.run(name)) for name in names},
        }


async def _run(run: Run) -> dict[str, Any]:
    try:
        view = await run.status()
    except SagaplanError as error:
        return {"refused": error.code}
    files = [step for step in view.steps if step.tool == "report" and isinstance(step.result, dict)]
    return {
        "status": view.model_dump(mode="json"),
        "events": _as_json([event async for event in run.events(follow=False)]),
        "revisions": _as_json(await run.revisions()),
        "downloads": {step.id: (await run.download(step.result)).hex() for step in files},
    }


def _as_json(models: list[Any]) -> list[Any]:
    return [model.model_dump(mode="json") for model in models]


def api(folder: Path, secrets: dict[str, str]) -> dict[str, Any]:
    """What each token's holder is told and shown, and the metrics."""
    headers = {name: {"Authorization": f"Bearer {secret}"} for name, secret in secrets.items()}
    callers = {}
    with served(folder) as http:
        for name, sent in (headers | {"nobody": {}}).items():
            me = http.get("/v1/me", headers=sent)
            callers[name] = {"status": me.status_code}
            if me.is_success:
                seen = [run["id"] for run in http.get("/v1/runs", headers=sent).json()]
                callers[name] |= {"me": me.json(), "sees": seen}
        scraped = http.get("/metrics", headers=headers["prometheus"]).raise_for_status().text
    samples = [sample for family in text_string_to_metric_families(scraped) for sample in family.samples]
    return {
        "tokens": command(folder, "token", "list"),
        "callers": callers,
        "metrics": {f"{one.name}{sorted(one.labels.items())}": float(one.value) for one in samples},
    }


def knowledge(folder: Path) -> dict[str, Any]:
    return {
        "sources": command(folder, "knowledge", "list"),
        "hits": {search[0]: command(folder, "knowledge", "search", *search) for search in SEARCHES},
    }
