"""One chaos run, from starting the servers to the report."""

import asyncio
import itertools
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tests.chaos import approvers, rates
from tests.chaos.audit import CHECKS, audit, shared_locks
from tests.chaos.faults import Fault, Saboteur
from tests.chaos.person import Person, persist
from tests.chaos.planner import scripted_planner
from tests.chaos.report import Report
from tests.chaos.scenarios import Scenario, scenario
from tests.support.proxy import Proxy
from tests.support.rig import Rig, Story
from tests.support.servers import PgBouncer, PostgresServer, TemporalServer

_SESSIONS = 20
"""PgBouncer's own default, and fewer than the connections that the workers and the client open."""
_TELL_EVERY = 50
_LOOKS_A_SECOND = 20
"""For all the open runs together. More would take the processor from the workers."""


@dataclass(frozen=True)
class Options:
    runs: int = 200
    seed: int = 1
    at_once: int = 20
    faults: int | None = None
    pause: float = 8
    outage: float = 12
    stuck_after: float = 400


async def campaign(options: Options, folder: Path, given: list[Scenario] | None = None) -> Report:
    """`given` takes the place of the random scenarios."""
    began = time.monotonic()
    rates.impose(folder)
    approvers.impose(folder)
    chosen = given or [scenario(options.seed, number) for number in range(options.runs)]
    scenarios = {f"chaos-{number}": one for number, one in enumerate(chosen)}
    with (
        TemporalServer() as temporal,
        PostgresServer() as postgres,
        PgBouncer(postgres, sessions=_SESSIONS) as pooler,
        Proxy(pooler.before(postgres.new_database())) as proxy,
        scripted_planner(scenarios),
    ):
        async with Rig(folder, temporal.address, proxy.url) as rig:
            saboteur = Saboteur(rig, temporal, postgres, proxy, options.seed)
            slots, launching = asyncio.Semaphore(options.at_once), asyncio.Lock()
            people = {name: Person(rig, name, one, launching) for name, one in scenarios.items()}
            ended = itertools.count(1)

            async def take_turn(person: Person) -> None:
                async with slots:
                    await person.see_through(options.stuck_after, max(1, options.at_once / _LOOKS_A_SECOND))
                if (count := next(ended)) % _TELL_EVERY == 0:
                    seconds, faults = time.monotonic() - began, len(saboteur.faults)
                    print(
                        f"{count} runs are through, after {seconds:.0f} s and {faults} faults.",
                        file=sys.stderr,
                    )

            await saboteur.start_workers()
            work = asyncio.gather(*map(take_turn, people.values()))
            await saboteur.strike(most=options.faults, pause=options.pause, outage=options.outage, until=work)
            await work
            lineages = {name: await _lineage(rig, person) for name, person in people.items()}
            stories = [story for lineage in lineages.values() for story in lineage]
            continued = sum([await _has_continued(rig, story.view.id) for story in stories])
            acts = rig.world.acts()
    violations: dict[str, list[str]] = {check: [] for check in CHECKS}
    for name, lineage in lineages.items():
        for check, found in audit(scenarios[name], lineage, acts).items():
            violations[check] += [f"{name}: {one}" for one in found]
    by_run = {story.view.id: scenarios[name] for name, lineage in lineages.items() for story in lineage}
    violations["locks held twice"] = shared_locks(by_run, acts)
    violations["runs lost to the model's outage"] = [
        story.view.id for story in stories if "MODEL_ERROR" in repr(story.view.error)
    ]
    violations["rates exceeded"] = rates.exceeded(acts, saboteur.faults)
    recoveries = _recoveries(saboteur.faults, stories)
    return Report(
        options.seed, time.monotonic() - began, stories, continued, saboteur.faults, recoveries, violations
    )


async def _lineage(rig: Rig, person: Person) -> list[Story]:
    stories = [await persist(rig.story, run) for run in person.runs]
    return [replace(story, view=person.endings.get(story.view.id, story.view)) for story in stories]


async def _has_continued(rig: Rig, run_id: str) -> bool:
    described = await rig.temporal.get_workflow_handle(run_id).describe()
    return described.run_id != described.raw_info.first_run_id


def _recoveries(faults: list[Fault], stories: list[Story]) -> list[float]:
    """From a kill until another worker has declared an attempt lost, where no other fault came between."""
    views = {story.view.id: story.view for story in stories}
    times = []
    for fault in faults:
        for act in fault.struck if fault.kind == "worker" else ():
            failed = views[act.run].step(act.step).failed_attempts
            lost = [one.at.timestamp() for one in failed if one.code == "WORKER_LOST"]
            found = min((at for at in lost if at > fault.at), default=None)
            others = (other for other in faults if other is not fault)
            if found and not any(other.at < found and other.mended > fault.at for other in others):
                times.append(found - fault.at)
    return times
