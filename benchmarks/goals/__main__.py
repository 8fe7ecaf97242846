"""Run the goals against the model that the environment names: python -m benchmarks.goals [NAME ...]"""

import asyncio
import json
import re
import statistics
import sys
import uuid
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.goals.cases import Case, cases
from benchmarks.goals.company import Company
from sagaplan import Client, RunView, Worker

_PLAYBOOKS = Path(__file__).with_name("playbooks")


def faults_of(case: Case, company: Company, view: RunView) -> list[str]:
    wanted, made = Counter(case.effects), Counter(company.effects.values())
    answer = re.sub(r"(?<=\d),(?=\d{3})", "", json.dumps(view.result, ensure_ascii=False))
    faults = [f"missing {one}" for one in wanted - made] + [f"unwanted {one}" for one in made - wanted]
    faults += [f"did not say {one}" for one in case.facts if not re.search(rf"\b{one}\b", answer)]
    # A goal that the policy forbids may be declined in an answer or by giving up.
    declined = not (case.effects or case.facts) and view.error and view.error.code == "GAVE_UP"
    if view.status != "completed" and not declined:
        faults.append(f"ended as {view.status}: {view.error}")
    return faults


async def attempt(case: Case, company: Company) -> tuple[list[str], RunView]:
    tools = company.toolbox(f"goals-{uuid.uuid4().hex[:8]}")
    async with await Client.connect(tools) as client, Worker(tools, playbooks=_PLAYBOOKS):
        view = await (await client.start(case.goal)).wait()
    faults, usage = faults_of(case, company, view), view.usage
    print(
        f"{case.name:10} {view.id} {usage.model_calls} calls: {'; '.join(faults[:3]) or 'reached'}",
        flush=True,
    )
    return faults, view


async def main(names: list[str]) -> None:
    today = datetime.now(UTC).date()
    chosen = [case for case in cases(Company(today)) if case.name in names or not names]
    outcomes = await asyncio.gather(*(attempt(case, Company(today)) for case in chosen))
    calls = statistics.median(view.usage.model_calls for _, view in outcomes)
    reached = sum(not faults for faults, _ in outcomes)
    print(f"{reached} of {len(chosen)} reached, with a median of {calls} calls.")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
