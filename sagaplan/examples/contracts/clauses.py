"""Splits a contract's text into clauses, and tells its kind and its parties."""

import re
import unicodedata
from itertools import pairwise
from typing import Literal

from documents import Document, language_of
from pydantic import BaseModel, Field
from wording import PHRASES, Language

Kind = Literal["commercial", "employment", "general"]

NUMERAL = "[一二三四五六七八九十百零〇\\d]+"
# The ways to number clauses, from the outermost. A reference that happens to begin a line is not one.
NUMBERINGS = [
    re.compile(rf"第 ?{NUMERAL} ?条(?![的第所之中和及]|规定|约定)"),
    re.compile(r"(?i:article|section|clause) (?:\d+|[IVXL]+)(?:$|[.:]?(?= [A-Z–—-])|[.:]$)"),
    re.compile("[一二三四五六七八九十]+、"),
    re.compile(r"(?:\d{1,3}|[IVX]+)(?:[.)．、](?! ?[a-z]|\d)|(?= [A-Z][A-Za-z ,&-]{3,50}$))"),
    re.compile(r"\d{1,2}\.\d{1,2}\.?(?= ?[A-Z]| [\u4e00-\u9fff])"),
]
ITEM = re.compile(
    rf"[(（](?:[a-z]|[ivx]+|{NUMERAL})[)）] ?[^\sa-z]|[a-z]\. |[•|]|.{{1,12}}：|[A-Z][\w ]{{1,15}}: "
)
CONTENTS_LINE = re.compile(r"(?:\. ?|…){4,} ?\d+$")
SENTENCE_END = re.compile(r"(?<=[。！？])|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\bNo\.) (?=[A-Z“\"])|\n")
CJK = "[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef]"

TITLES: dict[Kind, str] = {
    "general": r"non-?disclosure|confidentiality agreement|\b(?:lease|tenancy|loan)\b|保密协议|租赁|借款",
    "employment": r"employment (?:agreement|contract)|(?:contract|offer) of employment|labou?r contract"
    r"|劳动合同|聘用合同",
    "commercial": r"\b(?:purchase|supply|sales?|services?|subscription|consulting|consultancy|maintenance)"
    r" (?:agreement|contract|order)|(?:terms|contract) (?:of|for) (?:the )?(?:sale|service|supply)"
    r"|(?:采购|买卖|购销|供货|销售|服务)(?:框架)?(?:合同|协议)",
}
ROLES: dict[Kind, str] = {
    "employment": r"\b(?:employer|the employee|salary|probation)\b|用人单位|劳动者|工资|试用期",
    "commercial": r"\b(?:supplier|buyer|seller|vendor|provider|customer|invoice)\b"
    r"|买方|卖方|供方|需方|货款|服务费",
}
ROLE = (
    "Buyer|Seller|Supplier|Vendor|Purchaser|Customer|Client|(?:Service )?Provider|Contractor|Consultant"
    "|Company|Party [A-C]"
)
NAME = r"[A-Z0-9][\w&'’.-]*(?:,? (?:[A-Z0-9][\w&'’.-]*|&|of|plc|\([A-Z]\w+\)))*"
PARTIES = [
    re.compile(rf"^(?P<role>(?i:{ROLE})) ?: ?(?P<name>{NAME})", re.M),
    re.compile(
        rf"(?P<name>{NAME})(?:,? (?:an?|whose|with|registered|incorporated) [^()\n]{{1,200}}?)?,? "
        rf"\((?:the |hereinafter )*[\"“'‘]?(?P<role>{ROLE})[\"”'’]?\)"
    ),
    re.compile(
        r"(?P<role>[甲乙丙买卖供需] ?方|委托方|受托方|出卖人|买受人) ?(?:[(（][^)）]{1,12}[)）])? ?[:：] ?"
        r"(?P<name>(?![甲乙丙]方)(?:[^\W_]|[(（]\w{2,4}[)）](?=\w))+)"
    ),
]


class Clause(BaseModel):
    index: int = Field(description="Its place in the contract. What comes before the first clause is 0.")
    title: str
    text: str


class Contract(BaseModel):
    file: str
    language: Language
    kind: Kind = Field(description="`commercial` is a purchase or service contract.")
    clauses: list[Clause]
    notes: list[str]


class Party(BaseModel):
    role: str
    name: str


def to_contract(file: str, document: Document, kind: Kind | None = None) -> Contract:
    language = language_of("\n".join(document.lines))
    lines = unwrap(document)
    starts = clause_starts(lines, document.headings)
    clauses = [
        Clause(
            index=index,
            title=title_of(lines[start].strip()) if index else PHRASES["opening"][language],
            text="\n".join(line.strip() for line in lines[start:end]),
        )
        for index, (start, end) in enumerate(pairwise([0, *starts, len(lines)]))
        if start < end
    ]
    notes = [PHRASES[note][language] for note in sorted(document.notes)]
    return Contract(file=file, language=language, kind=kind or kind_of(clauses), clauses=clauses, notes=notes)


def unwrap(document: Document) -> list[str]:
    """Join the lines that a page's margin broke, so that a sentence is on one line. Indents are kept."""
    filled = [line.expandtabs(4) for line in document.lines if line.strip()]
    margin = min(80, max(width(line.strip()) for line in filled))
    lines: list[str] = []
    previous = ""
    for raw in filled:
        line = " ".join(raw.split())
        begins = line in document.headings or any(mark.match(line) for mark in (*NUMBERINGS, ITEM))
        ended = not previous or previous in document.headings or previous[-1] in ".。:：;；"
        if begins or ended or (width(previous) < 0.7 * margin and not line[0].islower()):
            lines.append(" " * (len(raw) - len(raw.lstrip())) + line)
        else:
            joined = re.search(CJK, previous[-1] + line[0]) or re.search(r"\w-$", previous)
            lines[-1] += line if joined else f" {line}"
        previous = line
    return lines


def width(text: str) -> int:
    return len(text) + len(re.findall(CJK, text))


def clause_starts(lines: list[str], headings: set[str]) -> list[int]:
    """Split by the outermost numbering that divides the whole text, or else by headings or paragraphs."""

    def numbered(mark: re.Pattern[str]) -> list[int]:
        indents = {
            number: len(line) - len(line.lstrip())
            for number, line in enumerate(lines)
            if mark.match(line.lstrip()) and not CONTENTS_LINE.search(line)
        }
        outermost = min(indents.values(), default=0)
        return [number for number, indent in indents.items() if indent < outermost + 3]

    total = sum(map(len, lines))
    titled = [number for number, line in enumerate(lines) if number and line.strip() in headings]
    for starts in (*map(numbered, NUMBERINGS), titled):
        sizes = [sum(map(len, lines[start:end])) for start, end in pairwise([0, *starts, len(lines)])]
        if len(starts) > 1 and sizes[0] < 0.5 * total and max(sizes) < 0.75 * total:
            return starts
    return list(range(1, len(lines)))


def title_of(line: str) -> str:
    title = re.split(r"(?<=[a-z]{2})\.(?: |$)|[。：，]", line)[0]
    return title if width(title) <= 60 else f"{title[: 57 * len(title) // width(title)].rstrip()}…"


def sentences(clause: Clause) -> list[str]:
    return [part.strip() for part in SENTENCE_END.split(clause.text) if part.strip()]


def fold(text: str) -> str:
    """The form that rules are matched against: lower case, with plain digits, hyphens and spaces."""
    text = re.sub("[\u2010-\u2015]", "-", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(f" (?={CJK})|(?<={CJK}) ", "", " ".join(text.split()))


def kind_of(clauses: list[Clause]) -> Kind:
    """Go by the title, and if that says nothing, by what the text calls its parties."""
    opening = fold(clauses[0].text[:300])
    titles = [(found.start(), kind) for kind in TITLES if (found := re.search(TITLES[kind], opening))]
    if titles:
        return min(titles)[1]
    text = fold(" ".join(clause.text for clause in clauses))
    count, kind = max((len(re.findall(pattern, text)), kind) for kind, pattern in ROLES.items())
    return kind if count >= 5 else "general"


def parties_of(contract: Contract) -> list[Party]:
    """Find the parties that the contract's first page names, each with its role."""
    opening = "\n".join(clause.text for clause in contract.clauses)[:3000]
    names: dict[str, Party] = {}
    for found in sorted((m for pattern in PARTIES for m in pattern.finditer(opening)), key=re.Match.start):
        names.setdefault(fold(found["role"]), Party(role=found["role"], name=found["name"]))
    return list(names.values())
