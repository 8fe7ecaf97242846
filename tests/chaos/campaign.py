"""One chaos run, from starting the servers to the report."""

import asyncio
import statistics
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tests.chaos.audit import CHECKS
from tests.chaos.faults import KINDS, Fault, Saboteur
from tests.chaos.person import Person
from tests.chaos.scenarios import scenario
from tests.support.rig import Rig, Story
from tests.support.servers import PostgresServer, TemporalServer


@dataclass(frozen=True)
class Options:
    runs: int = 200
    seed: int = 1
    at_once: int = 20
    faults: int | None = None
    pause: float = 8
    outage: float = 12
    stuck_after: float = 400


@dataclass(frozen=True)
class Report:
    options: Options
    seconds: float
    stories: list[Story]
    continued: int
    faults: list[Fault]
    recoveries: list[float]
    violations: dict[str, list[str]]

    @property
    def clean(self) -> bool:
        return not any(self.violations.values())

    def __str__(self) -> str:
        statuses = Counter(story.view.status for story in self.stories)
        endings = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        acts = Counter(act.what for story in self.stories for act in story.acts)
        kinds = Counter(fault.kind for fault in self.faults)
        resolutions = sum(event.type == "resolution" for story in self.stories for event in story.events)
        rows = {
            "seed": f"{self.options.seed} ({self.seconds:.0f} s)",
            "runs": f"{len(self.stories)} ({endings})",
            "runs that continued as new": self.continued,
            "attempts of writes": acts["begin"],
            "attempts of compensations": acts["begin_undo"],
            "resolutions by a person": resolutions,
            "faults": f"{len(self.faults)} ({', '.join(f'{kinds[kind]} {kind}' for kind in KINDS)})",
            "faults that hit a write in flight": sum(bool(fault.struck) for fault in self.faults),
            "attempts killed with their worker": sum(
                len(f.struck) for f in self.faults if f.kind == "worker"
            ),
            "from a kill to recovery": _spread(self.recoveries),
            **{name: len(found) for name, found in self.violations.items()},
        }
        lines = [f"{name:40}{value}" for name, value in rows.items()]
        return "\n".join(lines + [f"  {one}" for found in self.violations.values() for one in found[:5]])


def _spread(times: list[float]) -> str:
    if not times:
        return "not measured"
    return f"median {statistics.median(times):.1f} s, longest {max(times):.1f} s (of {len(times)})"


async def campaign(options: Options, folder: Path) -> Report:
    began = time.monotonic()
    scenarios = {f"chaos-{number}": scenario(options.seed, number) for number in range(options.runs)}
    with TemporalServer() as temporal, PostgresServer() as postgres:
        async with Rig(folder, temporal.address, postgres.new_database()) as rig:
            saboteur = Saboteur(rig, temporal, postgres, options.seed)
            person, slots = Person(rig), asyncio.Semaphore(options.at_once)

            async def one(run_id: str) -> None:
                async with slots:
                    with suppress(TimeoutError):
                        await person.see_through(run_id, scenarios[run_id], options.stuck_after)

            await saboteur.start_workers()
            work = asyncio.gather(*map(one, scenarios))
            await saboteur.strike(most=options.faults, pause=options.pause, outage=options.outage, until=work)
            await work
            stories = [await rig.story(rig.client.run(run_id)) for run_id in scenarios]
            continued = sum([await _has_continued(rig, run_id) for run_id in scenarios])
            acts = rig.world.acts()
    violations: dict[str, list[str]] = {name: [] for name in CHECKS}
    for story in stories:
        run_id = story.view.id
        told = replace(story, acts=[act for act in acts if act.run == run_id or act.what == "killed"])
        for name, check in CHECKS.items():
            violations[name] += [f"{run_id}: {found}" for found in check(scenarios[run_id], told)]
    recoveries = _recoveries(saboteur.faults, stories)
    return Report(
        options, time.monotonic() - began, stories, continued, saboteur.faults, recoveries, violations
    )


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
