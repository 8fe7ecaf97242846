"""Read a log in the common formats, and reduce each message to a template that its repeats share."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from unicodedata import normalize

LEVELS = {
    **dict.fromkeys(("TRACE", "VERBOSE", "DEBUG", "DBG"), "DEBUG"),
    **dict.fromkeys(("INFO", "INF", "INFORMATION", "NOTICE"), "INFO"),
    **dict.fromkeys(("WARN", "WARNING", "WRN"), "WARN"),
    **dict.fromkeys(
        ("ERROR", "ERR", "SEVERE", "CRIT", "CRITICAL", "ALERT", "EMERG", "FATAL", "PANIC"), "ERROR"
    ),
}
TIME_KEYS = ("time", "timestamp", "@timestamp", "ts", "asctime", "@t")
LEVEL_KEYS = ("level", "severity", "levelname", "log.level", "lvl", "@l")
MESSAGE_KEYS = ("message", "msg", "event", "log", "@m")
ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "BRT": -3}
ZONES |= {"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
"""Hours ahead of UTC. A line that names another zone, such as the ambiguous CST or IST, is not read."""

CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"
ISO = r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z| ?[+-]\d\d:?\d\d\b|[+-]\d\d\b)?"
NAMED_MONTH = rf"(?:[A-Z][a-z]{{2}} )?([A-Z][a-z]{{2}} +\d\d?) ({CLOCK})(?: (\d{{4}})\b)?"
LEVEL = "|".join(LEVELS)
ZONE = rf"{'|'.join(ZONES)}|(?!(?:POST|TEST|HOST|LAST|LIST|LOST)\b)[A-Z]{{1,3}}[SD]T|[CEW]AT|[IP][CHK]T|WIB"
AFTER_CLOCK = (
    r"(?: ?(?P<half>(?i:[AP]M))\b)?"
    rf"(?:(?: ?UTC| ?GMT| (?=[+-]\d\d:?\d\d))(?P<offset>[+-]\d\d?(?::?\d\d)?)\b| (?P<zone>{ZONE})\b)?"
)
# A time at the start of the line, perhaps after a level or syslog's priority.
PLAIN = re.compile(
    rf"(?:<(?P<priority>\d+)>(?:1 )?|\[?(?P<level>(?i:{LEVEL}))\]?[: ]+)?"
    rf"\[?(?P<time>(?:{ISO}|{NAMED_MONTH}){AFTER_CLOCK})\]?(?![\d:])(?P<text>.*)"
)
ACCESS = re.compile(r'\S+ \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<request>[^"?]*)[^"]*" (?P<status>\d{3})\b')
KLOG = re.compile(rf"(?P<level>[IWEF])(?P<month>\d\d)(?P<day>\d\d) (?P<clock>{CLOCK}) +\d+ (?P<text>.*)")
PAIR = re.compile(r'(?<!\S)([\w.@]+)=("(?:[^"\\]|\\.)*"|\S*)')
# A level is a word in capitals, or in any case if it is marked as one or comes first.
LEVEL_WORD = re.compile(
    rf"\b({LEVEL})\b|(?i:^({LEVEL})\b|[\[:]({LEVEL}) *\]|\b({LEVEL}):|\blevel=({LEVEL})\b)"
)
NOISE = re.compile(r"\x1b\[[\d;]*m|[\0\ufeff]")
STACK_TRACE = re.compile(
    r"\s|Traceback |Caused by:|During handling |The above exception |goroutine \d"
    r"|[\w.$]*(Error|Exception)\b"
)
# Numbers and ids get the same mark, because a hexadecimal id may happen to have only digits.
VARIABLES = (
    (re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", re.I), "N"),
    (re.compile(r"""\b((?:trace|span|request|req|correlation)[-_. ]?id"? ?[=:] ?"?)[\w-]+""", re.I), r"\1N"),
    (re.compile(r"(?<![a-z0-9])(0x[0-9a-f]+|(?=[a-f]*\d)[0-9a-f]{4,}|[a-f]{8,})(?![a-z0-9])", re.I), "N"),
    (re.compile(r"(?<![a-z0-9])(?=[a-z]*\d+[a-z]+\d)[a-z0-9]{8,}", re.I), "N"),
    (re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+"), "EMAIL"),
    (re.compile(r"(\d+|\bN\b)(\.(\d+|N\b))*"), "N"),
)


@dataclass
class Entry:
    at: datetime
    level: str | None
    message: str
    number: int = 0
    source: str = ""
    """The line as it was written, with the stack trace under it."""

    def matches(self, text: str) -> bool:
        """DEBUG, INFO, WARN and ERROR find the entries of that level. Other text finds those that hold it."""
        if self.level and text.upper() in LEVELS.values():
            return self.level == text.upper()
        return text.lower() in f"{self.source} {self.message}".lower()


def read_log(lines: Iterable[str], written: datetime) -> tuple[list[Entry], list[tuple[int, str]]]:
    """Return the entries, and the number and text of each line that cannot be read.

    `written` is when the log was last written to, which gives the year to the formats that have none.
    """
    entries: list[Entry] = []
    unread = []
    for number, raw in enumerate(lines, 1):
        line = NOISE.sub("", raw).replace("\xa0", " ").rstrip()
        entry = None
        with suppress(ValueError, OverflowError, OSError):
            entry = parse(line.lstrip(), written)
        if entry:
            entry.number, entry.source = number, line
            entries.append(entry)
        elif entries and STACK_TRACE.match(line):
            entries[-1].source += f"\n{line}"
        elif line:
            unread.append((number, line))
    return entries, unread


def template(message: str) -> str:
    """Put N in place of the numbers and ids that differ between repeats of one message."""
    for pattern, mark in VARIABLES:
        message = pattern.sub(mark, message)
    return " ".join(message.split())


def parse(line: str, written: datetime) -> Entry | None:
    if line.startswith("{"):
        return from_fields(json.loads(line), written)
    if found := PLAIN.match(line):
        level, message = split_level(found["text"])
        if found["priority"]:
            level = (*["ERROR"] * 4, "WARN", "INFO", "INFO", "DEBUG")[int(found["priority"]) % 8]
        elif found["level"]:
            level, message = LEVELS[found["level"].upper()], found["text"]
        return Entry(read_time(found["time"], written), level, message)
    if found := ACCESS.match(line):
        level = {"5": "ERROR", "4": "WARN"}.get(found["status"][0], "INFO")
        at = datetime.strptime(found["time"], "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)
        return Entry(at, level, found["request"].partition(" HTTP/")[0])
    if found := KLOG.match(line):
        at = in_last_year(f"{found['month']} {found['day']} {found['clock']}", "%m", written)
        return Entry(at, {"I": "INFO", "W": "WARN"}.get(found["level"], "ERROR"), found["text"])
    return from_fields({key: value.strip('"') for key, value in PAIR.findall(line)}, written)


def from_fields(fields: Mapping[str, object], written: datetime) -> Entry | None:
    """Read a record of JSON or logfmt."""
    fields = {key.lower(): value for key, value in fields.items()}
    time, level, message = (
        next((NOISE.sub("", str(fields[key])) for key in keys if fields.get(key) is not None), None)
        for keys in (TIME_KEYS, LEVEL_KEYS, MESSAGE_KEYS)
    )
    if time is None or message is None:
        return None
    if level is None:
        # A container's runtime wraps each line of the program in a record with no level.
        inner = PLAIN.match(message)
        return Entry(read_time(time, written), *split_level(inner["text"] if inner else message))
    if level.isdigit():
        # The numbers are those of pino and Bunyan.
        level = ("DEBUG", "DEBUG", "DEBUG", "INFO", "WARN", "ERROR")[min(int(level) // 10, 5)]
    known = LEVELS.get(normalize("NFKC", level).strip().upper())
    return Entry(read_time(time, written), known, message) if known else None


def split_level(text: str) -> tuple[str | None, str]:
    """Return the first level that the text names, and the text after it if that is where the message is."""
    text = text.strip(" \t-|:,")
    if not (found := LEVEL_WORD.search(text)):
        return None, text
    level = LEVELS[next(filter(None, found.groups())).upper()]
    return level, text[found.end() :].lstrip(" \t-|:,]") or text


def read_time(text: str, written: datetime) -> datetime:
    """Read ISO 8601, a time with a month's name, or Unix time in any unit. With no zone, it is UTC."""
    if re.fullmatch(r"\d{9,19}(\.\d+)?", text):
        return datetime.fromtimestamp(unix_seconds(float(text)), UTC)
    after = re.search(rf"(?<=[\dZ]){AFTER_CLOCK}$", text)
    at = read_clock(text[: after.start()] if after else text, written)
    half, offset, zone = after.group("half", "offset", "zone") if after else (None, None, None)
    if half and at.hour <= 12:
        at = at.replace(hour=at.hour % 12 + 12 * (half.upper() == "PM"))
    return at.replace(tzinfo=at.tzinfo or read_zone(offset, zone)).astimezone(UTC)


def read_clock(text: str, written: datetime) -> datetime:
    if found := re.fullmatch(NAMED_MONTH, text):
        day, clock, year = found.groups()
        latest = datetime(int(year), 12, 31, tzinfo=UTC) if year else written
        return in_last_year(f"{day} {clock}", "%b", latest).replace(tzinfo=None)
    return datetime.fromisoformat(re.sub(r" (?=[+-])", "", text.replace("/", "-")))


def read_zone(offset: str | None, name: str | None) -> timezone:
    if found := re.fullmatch(r"([+-])(\d\d??):?(\d\d)?", offset or ""):
        size = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-size if found[1] == "-" else size)
    if name and name not in ZONES:
        raise ValueError(name)
    return timezone(timedelta(hours=ZONES[name or "UTC"]))


def unix_seconds(time: float) -> float:
    """Convert Unix time in seconds, milliseconds, microseconds or nanoseconds, which its size tells apart."""
    return next((time / unit for unit in (1, 1e3, 1e6) if time / unit < 1e11), time / 1e9)


def in_last_year(text: str, month: str, written: datetime) -> datetime:
    """Give a time with no year the latest year that does not put it after the log was written."""
    clock = re.sub(r"[.,]\d+$", "", text)
    for year in range(written.year, written.year - 5, -1):
        with suppress(ValueError):
            at = datetime.strptime(f"{year} {clock}", f"%Y {month} %d %H:%M:%S").replace(tzinfo=UTC)
            if at <= written + timedelta(days=1):
                return at
    raise ValueError(text)
