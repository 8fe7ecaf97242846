"""Reads the PostgreSQL values that psycopg would refuse or round."""

import json
import re
from decimal import Decimal
from functools import partial
from typing import Any

from psycopg import DataError, postgres
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.types.json import set_json_loads
from sqlalchemy import Connection

_INTERVAL = re.compile(
    r"(?:(\S+) years? ?)?(?:(\S+) mons? ?)?(?:(\S+) days? ?)?(?:([-+]?)(\d+):(\d+):([\d.]+))?"
)
_ODD_OFFSET = re.compile(r"[-+]\d\d:\d\d:\d\d$")


class _TimeLoader(Loader):
    """Gives PostgreSQL's own text for a time that Python cannot hold, such as `infinity` or `24:00:00`."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = postgres.adapters.get_loader(oid, Format.TEXT)
        assert usual
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            value = self._usual.load(data)
        except (DataError, NotImplementedError):
            return bytes(data).decode()
        # An offset with seconds, as zones had before 1900, would be rounded on its way to JSON.
        return value.isoformat() if _ODD_OFFSET.search(bytes(data).decode()) else value


class _IntervalLoader(_TimeLoader):
    """Keeps months and years, which a timedelta would turn into days."""

    def load(self, data: Buffer) -> Any:
        text = bytes(data).decode()
        if not (parts := _INTERVAL.fullmatch(text)):
            return text
        years, months, days, sign, *clock = parts.groups("0")
        if years == months == "0" and abs(int(days)) + int(clock[0]) // 24 < 365:
            return self._usual.load(data)
        sign = "-" if sign == "-" else ""
        date = "".join(
            f"{int(n)}{unit}" for n, unit in zip((years, months, days), "YMD", strict=True) if int(n)
        )
        time = "".join(
            f"{sign}{Decimal(n):f}{unit}" for n, unit in zip(clock, "HMS", strict=True) if float(n)
        )
        return f"P{date}T{time}".removesuffix("T")


def read_every_value(connection: Connection) -> None:
    """Set a connection's loaders. Arrays and ranges use them for their elements."""
    context: Any = connection.connection.driver_connection
    for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        context.adapters.register_loader(name, _TimeLoader)
    context.adapters.register_loader("interval", _IntervalLoader)
    set_json_loads(partial(json.loads, parse_float=Decimal, parse_int=Decimal), context)
