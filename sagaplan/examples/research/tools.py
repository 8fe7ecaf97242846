"""Tools that turn search hits into a cited report. `search_knowledge` comes from sagaplan.toml."""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from sagaplan import File, Toolbox, ToolError
from sagaplan.connectors.knowledge import Hit

tools = Toolbox("research")

PASSAGES_EACH = 2
GATHERED_ONLY = (
    "No model compared these subjects: none is configured, or it gave no answer that the passages support. "
    "This report only gathers the passages that best match the question."
)


class Passage(BaseModel):
    id: str
    text: str


class Evidence(BaseModel):
    subject: str
    passages: list[Passage]


class Comparison(BaseModel):
    text: str
    citations: list[str]


class Report(BaseModel):
    summary: str
    nothing_found_on: list[str]
    file: File


@tools.read
def split_names(text: str) -> list[str]:
    """Split a list in words, such as "A, B and C", into its names."""
    names = (name.strip() for name in re.split(r",|\s(?:and|with|vs\.?)\s", text, flags=re.IGNORECASE))
    return list(dict.fromkeys(filter(None, names)))


@tools.read
def sort_evidence(subjects: list[str], hits: list[list[Hit]]) -> list[Evidence]:
    """Given one list of hits for each subject, keep the best of those that name their subject."""
    if len(subjects) != len(hits):
        raise ToolError(f"There are {len(subjects)} subjects and {len(hits)} lists of hits. Give one each.")
    evidence = []
    for subject, found in zip(subjects, hits, strict=True):
        # A search for a subject that the library lacks still finds other subjects' passages on the topic.
        name = re.compile(rf"(?<![a-z0-9]){re.escape(subject)}(?![a-z0-9])", re.IGNORECASE)
        own = [hit for hit in found if name.search(f"{hit.source} {hit.heading or ''} {hit.text}")]
        passages = [Passage(id=hit.id, text=hit.text) for hit in own[:PASSAGES_EACH]]
        evidence.append(Evidence(subject=subject, passages=passages))
    return evidence


@tools.read
def write_report(topic: str, evidence: list[Evidence], comparison: Comparison | None = None) -> Report:
    """Make a Markdown report: the comparison, if it cites passages by id, then the passages side by side."""
    known = {passage.id for one in evidence for passage in one.passages}
    if not known:
        subjects = ", ".join(one.subject for one in evidence)
        raise ToolError(f"The library has nothing on {subjects}. Check the names, or add documents to it.")
    summary = GATHERED_ONLY
    if comparison and comparison.citations and known.issuperset(comparison.citations):
        summary = f"A model's comparison: {comparison.text} [{', '.join(comparison.citations)}]"
    lines = [f"# A comparison on {plain(topic)}", "", plain(summary), "", *side_by_side(evidence), ""]
    return Report(
        summary=summary,
        nothing_found_on=[one.subject for one in evidence if not one.passages],
        file=File("report.md", "\n".join(lines)),
    )


def side_by_side(evidence: list[Evidence]) -> Iterator[str]:
    columns = [[f"{passage.text} [{passage.id}]" for passage in one.passages] for one in evidence]
    columns = [column or ["Nothing was found."] for column in columns]
    yield row([one.subject for one in evidence])
    yield "|---" * len(evidence) + "|"
    for rank in range(max(map(len, columns))):
        yield row([column[rank] if rank < len(column) else "" for column in columns])


def row(cells: list[str]) -> str:
    return f"| {' | '.join(map(plain, cells))} |"


def plain(text: str) -> str:
    """Keep a document's or a model's words from being read as links, images, HTML or table cells."""
    return re.sub(r"[\\`*_<|]|(?<=\])[(:]", r"\\\g<0>", " ".join(text.split()))
