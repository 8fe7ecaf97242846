"""For how many NesTools tasks does narrowing to 30 tools keep every gold tool?

    python -m benchmarks.narrowing

The toolbox is the tools of all 500 tasks plus 527 tools of real MCP servers (LiveMCPBench), from the
folder that PUBLIC_DATA names. Tools that share a name and differ otherwise count as different tools.

The weights were chosen on the first 250 tasks. NesTools' file is the first 500 lines of its
data/test_data.jsonl. LiveMCPBench's is its tools/LiveMCPTool/tools.json with one tool a line, each with
`server`, `name`, `description` and `inputSchema`.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Iterable

from sagaplan.plan.policy import ToolSpec
from sagaplan.planner.tool_selection import Catalogue, Ranking
from tests.support import nestools
from tests.support.public_data import public_data

SHOWN = 30


def load() -> tuple[dict[str, ToolSpec], list[tuple[str, set[str]]]]:
    specs: dict[str, ToolSpec] = {}
    file = public_data("mcp-tools") / "livemcpbench_tools.jsonl"
    for line in file.read_text(encoding="utf-8").splitlines():
        tool = json.loads(line)
        specs[f"{tool['server']}/{tool['name']}"] = ToolSpec(
            name=tool["name"], description=tool["description"] or "", input_schema=tool["inputSchema"]
        )
    goals = []
    for task in nestools.tasks():
        own = nestools.toolbox(task).specs()
        specs |= {spec.model_dump_json(): spec for spec in own.values()}
        goals.append((task["task"], {own[call["api_name"]].model_dump_json() for call in task["call"]}))
    return specs, goals


def plain_bm25(specs: dict[str, ToolSpec]) -> Callable[[str], Iterable[str]]:
    """Lower-cased words of the name, the description and the arguments."""

    def words(text: str) -> list[str]:
        return re.findall("[a-z0-9]+", text.lower())

    def wording(spec: ToolSpec) -> str:
        fields = spec.input_schema.get("properties", {}).items()
        return " ".join(
            [spec.name, spec.description, *(f"{k} {v.get('description', '')}" for k, v in fields)]
        )

    ranking = Ranking({key: words(wording(spec)) for key, spec in specs.items()})

    def best(goal: str) -> list[str]:
        scores = ranking.scores(words(goal))
        return sorted(scores, key=lambda key: -scores[key])[:SHOWN]

    return best


def main() -> None:
    public_data("nestools", sys.exit)
    public_data("mcp-tools", sys.exit)
    specs, goals = load()
    catalogue = Catalogue(specs)
    print(f"{len(specs):,} tools, {len(goals)} tasks. The weights were chosen on the first 250.")
    methods = {"plain BM25": plain_bm25(specs), "sagaplan": lambda goal: catalogue.best(goal, SHOWN, specs)}
    for name, best in methods.items():
        best("")
        began = time.process_time()
        kept = [gold <= set(best(goal)) for goal, gold in goals]
        each = (time.process_time() - began) / len(goals) * 1000
        print(
            f"{name:<12}{sum(kept)} of {len(kept)} ({sum(kept) / len(kept):.1%}); "
            f"last 250: {sum(kept[250:]) / 250:.1%}; {each:.0f} ms a goal"
        )


if __name__ == "__main__":
    main()
