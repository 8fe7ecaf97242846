import argparse
import asyncio
import os
import platform
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.speed import bare, counts, language, ours, peers, races, sizes, waits
from sagaplan.settings import Settings
from sagaplan.testing import ScriptedModel
from tests.support.servers import PostgresServer, TemporalServer

PARTS = [counts.counts, sizes.check, waits.model, waits.latency, sizes.footprint]
PARTS += [races.chain, races.fan, races.throughput, races.uneven, sizes.scale, sizes.idle]
PARTS += [language.values, language.blocks]


async def main(parts, rounds):
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}")
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        temporal, postgres = stack.enter_context(TemporalServer()), stack.enter_context(PostgresServer())
        model = stack.enter_context(ScriptedModel())
        os.environ.update(model.env)
        stores = {"sagaplan": f"sqlite:///{folder / 'store.db'}", "sagaplan on PG": postgres.new_database()}
        settings = {
            name: Settings.load(home=folder, temporal_address=temporal.address, database_url=url)
            for name, url in stores.items()
        }
        others = [
            bare.tuned(temporal.address),
            bare.stock(psutil.Process(temporal.pid).exe(), str(folder / "stock.db")),
            peers.langgraph(postgres.new_database()),
            peers.dbos(postgres.new_database()),
        ]
        rig = SimpleNamespace(
            ours=[
                await stack.enter_async_context(ours.sagaplan(name, name, one))
                for name, one in settings.items()
            ],
            others=[await stack.enter_async_context(engine) for engine in others],
            settings=settings,
            model=model,
            rounds=rounds,
        )
        for part in parts:
            await part(rig)


by_name = {part.__name__: part for part in PARTS}
parser = argparse.ArgumentParser(prog="make bench", description="Measure sagaplan beside its peers.")
parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
parser.add_argument("--rounds", type=int, default=5)
given = parser.parse_args()
# No peer may send traces anywhere, and no setting of the caller's may change what is measured.
for variable in [name for name in os.environ if name.startswith(("LANGCHAIN", "LANGSMITH", "OTEL_", "DBOS"))]:
    del os.environ[variable]
os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
asyncio.run(main([by_name[name] for name in given.only], given.rounds))
