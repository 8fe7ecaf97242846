"""Finds lengths of time in English and Chinese, such as "ninety (90) days", "net 90" and "三十六个月"."""

import re
from collections.abc import Iterator

ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
WORDS = {word: n for n, word in enumerate(f"{ONES} seventeen eighteen nineteen".split(), 1)}
TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
WORDS |= {word: 10 * n for n, word in enumerate(TENS, 2)}
DIGITS = {digit: n for row in ("零一二三四五六七八九", "〇壹贰叁肆伍陆柒捌玖") for n, digit in enumerate(row)}
DIGITS["两"] = 2
PLACES = {"十": 10, "拾": 10, "百": 100, "佰": 100}
# A month is 30 days and a year is 12 months, so that "two years" and "24 months" are equal.
DAYS = {"day": 1, "week": 7, "month": 30, "year": 360, "日": 1, "天": 1, "周": 7, "月": 30, "年": 360}

WORD = rf"(?:{'|'.join(WORDS)}|hundred)\b"
CHINESE = "".join([*DIGITS, *PLACES])
FIGURE = r"\d{1,3}(?:\.\d+)?"
# The lookbehind keeps the parts of a date, such as 2027年3月15日, from being read as periods.
PERIOD = re.compile(
    rf"\bnet[ -]?(?P<net>\d+)|(?<![\d.月{CHINESE}])"
    rf"(?P<number>{FIGURE}|\b{WORD}(?:[ -](?:and )?{WORD})*|(?![{CHINESE}]*[〇零].{{0,2}}年)[{CHINESE}]+|半)"
    r"(?P<half> and a half)?"
    rf"(?: ?\((?P<again>{FIGURE})\))?\)?[ -]?个?"
    r"(?:(?P<working>business |working |工作)|calendar |consecutive |自然|日历)?"
    r"(?P<unit>day|week|month|year|日|天|周(?![年岁])|(?<=个)月|周?年)(?P<and_half>半)?"
)


def periods(text: str) -> Iterator[tuple[re.Match[str], float]]:
    """Give each period in folded text, with its length in days. Of "thirty (90)", the longer counts."""
    for found in PERIOD.finditer(text):
        if found["net"]:
            yield found, int(found["net"])
        else:
            half = 0.5 if found["half"] or found["and_half"] else 0
            count = max(read_number(found["number"]) + half, float(found["again"] or 0))
            unit = DAYS.get(found["unit"], DAYS["年"])
            yield found, count * unit * (7 / 5 if found["working"] else 1)


def read_number(text: str) -> float:
    if text[0].isdecimal():
        return float(text)
    if text == "半":
        return 0.5
    total = last = 0
    for part in re.findall("[a-z]+|[^a-z -]", text):
        if part in PLACES or part == "hundred":
            total, last = total + (last or 1) * PLACES.get(part, 100), 0
        else:
            last += WORDS.get(part, 0) + DIGITS.get(part, 0)
    return total + last
