"""The plant's tables: in EQUIPMENT_DATABASE_URL, or else in a fictional data/plant.db."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Column, Engine, ForeignKey, MetaData, NullPool, String, Table, create_engine
from sqlalchemy.engine import URL

SAMPLE = Path(__file__).resolve().parent / "data" / "plant.db"

schema = MetaData()
equipment = Table(
    "equipment",
    schema,
    Column("code", String(40), primary_key=True),
    Column("kind", String(10), nullable=False),
    Column("name", String(200), nullable=False),
    Column("hall", String(40), nullable=False),
    Column("status", String(10), nullable=False),
)
uses = Table(
    "uses",
    schema,
    Column("procedure", String(200), primary_key=True),
    Column("code", ForeignKey("equipment.code"), primary_key=True),
)
# One row for each call of change_equipment. Its state is open, made or undone.
changes = Table(
    "changes",
    schema,
    Column("key", String(200), primary_key=True),
    Column("state", String(10), nullable=False),
)


def database() -> Engine:
    if url := os.environ.get("EQUIPMENT_DATABASE_URL"):
        return create_engine(url, poolclass=NullPool)
    if not SAMPLE.exists():
        SAMPLE.parent.mkdir(exist_ok=True)
        # Made aside and linked, so that a call that comes at the same moment never sees half of it.
        with tempfile.TemporaryDirectory(dir=SAMPLE.parent) as folder, suppress(FileExistsError):
            make_sample(_sqlite(Path(folder, "draft")))
            os.link(Path(folder, "draft"), SAMPLE)
    return _sqlite(SAMPLE)


def _sqlite(path: Path) -> Engine:
    return create_engine(URL.create("sqlite", database=str(path)), poolclass=NullPool)


def make_sample(engine: Engine) -> None:
    records = [
        ("EQ-0001", "machine", "Lathe 车床", "A", "active"),
        ("EQ-0002", "machine", "Gear hobber 滚齿机", "A", "active"),
        ("EQ-0003", "machine", "Drill press 钻床", "A", "active"),
        ("EQ-0004", "machine", "Grinder 磨床", "B", "active"),
        ("EQ-0005", "machine", "Band saw 带锯", "B", "active"),
        ("EQ-0006", "machine", "Planer 刨床", "B", "scrapped"),
        ("PT-0001", "part", "Three-jaw chuck 三爪卡盘", "A", "active"),
        ("PT-0002", "part", "Grinding wheel 砂轮", "B", "active"),
    ]
    used = [
        ("Turn the shaft 车削主轴", "EQ-0001"),
        ("Turn the shaft 车削主轴", "PT-0001"),
        ("Cut the gear 滚齿", "EQ-0001"),
        ("Cut the gear 滚齿", "EQ-0002"),
    ]
    with engine.begin() as db:
        schema.create_all(db)
        db.execute(equipment.insert().values(records))
        db.execute(uses.insert().values(used))


if __name__ == "__main__":
    from dotenv import load_dotenv

    load_dotenv()
    schema.create_all(database())
