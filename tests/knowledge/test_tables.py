"""A long table is split between its rows, and each part has the header."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from sagaplan.knowledge.passages import split_passages
from tests.knowledge.test_formats import passages

LABELS = ("Model", "Note", "Pressure")
CELLS = [(f"PMP-{100 + n}", f"Feed pump no. {n}. Cast iron.", str(10 + n)) for n in range(70)]
GRID, SIMPLE = f"+{'-' * 10}+{'-' * 32}+{'-' * 10}+\n", f"{'=' * 8}  {'=' * 30}  {'=' * 8}\n"
SHAPES = {
    "markdown": ("| {} | {} | {} |\n|---|:-:|--:|\n", "| {} | {} | {} |\n", ""),
    "no outer bars": ("{} | {} | {}\n--- | --- | ---\n", "{} | {} | {}\n", ""),
    "quoted": ("> | {} | {} | {} |\n> |-|-|-|\n", "> | {} | {} | {} |\n", ""),
    "bars alone": ("{} | {} | {}\n", "{} | {} | {}\n", ""),
    "tabs": ("{}\t{}\t{}\n", "{}\t{}\t{}\n", ""),
    "commas": ("{},{},{}\n", '{},"{}, sealed",{}\n', ""),
    "gaps": ("{:10}{:32}{}\n", "{:10}{:32}{}\n", ""),
    "underlined": ("{:10}{:32}{}\n" + SIMPLE.replace("=", "-"), "{:10}{:32}{}\n", ""),
    "boxed": (GRID + "|{:10}|{:32}|{:10}|\n" + GRID, "|{:10}|{:32}|{:10}|\n", GRID),
    "grid": (
        GRID + "|{:10}|{:32}|{:10}|\n" + GRID.replace("-", "="),
        "|{:10}|{:32}|{:10}|\n" + f"|{'':10}|{'Sealed.':32}|{'':10}|\n" + GRID,
        "",
    ),
    "simple": (SIMPLE + "{:10}{:32}{}\n" + SIMPLE, "{:10}{:32}{}\n\n          Sealed.\n", SIMPLE),
    "list-table": (
        ".. list-table:: Pumps\n   :header-rows: 1\n\n   * - {}\n     - {}\n     - {}\n",
        "   * - {}\n     - {}\n     - {}\n",
        "",
    ),
    "csv-table": (".. csv-table::\n   :header: {}, {}, {}\n\n", '   {}, "{}", {}\n', ""),
    "html": (
        "<table>\n<tr><th>{}</th><th>{}</th><th>{}</th></tr>\n",
        "<tr>\n<td>{}</td>\n\n<td>{}</td><td>{}</td></tr>\n",
        "</table>\n",
    ),
    "html on one line": (
        "<TABLE><thead><tr><th>Pumps<tr><th>{}<th>{}<th>{}</thead><tbody>",
        "<tr><td>{}<td>{}<td>{}",
        "</tbody></TABLE>\n",
    ),
}


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.rst", "a.jsonl"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_row_is_whole_and_under_its_header(shape, name):
    head, row, foot = SHAPES[shape]
    header, rows = head.format(*LABELS), [row.format(*cells) for cells in CELLS]
    text = f"Our pumps:\n{header}{''.join(rows)}{foot}\n" + "Oil them. " * 140

    found = [one.text for one in passages(json.dumps({"body": text}) if "json" in name else text, name)]

    for one in rows:
        [holder] = [text for text in found if one.strip() in text]
        assert header.strip() in holder
    assert all(len(text.encode()) <= 1500 for text in found)
    assert "Model" not in found[-1]


def test_two_tables_keep_their_own_headers():
    tables = [
        f"| {kind} | Use |\n|---|---|\n" + f"| {kind.lower()} | Spare. |\n" * 150 for kind in ("Pump", "Fan")
    ]
    for one in split_passages("Between them.\n".join(tables)):
        assert [f"| {kind} |" in one.text for kind in ("Pump", "Fan")] == [
            "pump" in one.text,
            "fan" in one.text,
        ]


def test_a_row_is_cut_only_if_no_passage_could_hold_it():
    header, long = "| Model | Note |\n|---|---|\n", f"| A | {'Long. ' * 247}|"
    found = [one.text for one in split_passages(f"{header}{long}\n| B | {'Longer. ' * 500}|\n| C | Short. |")]

    assert found[0] == header + long
    assert all(text.startswith(header) for text in found)
    assert "".join(found).count("Longer.") == 500


@pytest.mark.parametrize(
    "line",
    ["2026-01-01 10:00:{}\tINFO\tThe pump started.\n", "-   Oil pump {}, then wait.\n", "\tcall({}, a)\n"],
)
def test_logs_lists_and_code_get_no_header(line):
    text = "".join(map(line.format, range(200)))
    assert " ".join(one.text for one in split_passages(text)).split() == text.split()


_PARTS = [part for shape in SHAPES.values() for part in shape] + [
    "\n",
    "   ",
    '"',
    "word " * 200,
    "--- ---\n",
]


@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(_PARTS), st.sampled_from([1, 1, 30])), max_size=12))
def test_a_broken_table_loses_nothing(parts):
    text = "".join(part.format(*LABELS) * times for part, times in parts)
    left = iter("".join(one.text for one in split_passages(text)))
    assert all(character in left for character in "".join(text.split()))


def drawn(*pages):
    """A PDF whose pages are lists of (x, line, text), in the order of drawing."""
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    writer = PdfWriter()
    for texts in pages:
        page, stream = writer.add_blank_page(600, 1400), StreamObject()
        commands = (f"BT /F 8 Tf {x} {1380 - 12 * line} Td ({text}) Tj ET\n" for x, line, text in texts)
        stream.set_data("".join(commands).encode())
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        page.replace_contents(stream)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def page_of(rows, wraps):
    for number, (model, note, pressure) in enumerate(rows):
        yield from [(20, 2 * number, model), (120, 2 * number, note)]
        yield from [(120, 2 * number + 1, "Sealed.")] if wraps and model != "Model" else []
        yield 400, 2 * number, pressure


@pytest.mark.parametrize("wraps", [False, True])
def test_a_table_in_a_pdf_keeps_its_header_also_on_the_next_page(wraps):
    data = drawn(page_of([LABELS, *CELLS[:50]], wraps), page_of(CELLS[50:], wraps))

    found = [" ".join(one.text.split()) for one in passages(data, "a.pdf")]

    assert all(text.startswith("Model Note Pressure") for text in found)
    for model, note, pressure in CELLS:
        assert sum(f"{model} {note}{' Sealed.' * wraps} {pressure}" in text for text in found) == 1


def test_two_columns_of_prose_are_no_table():
    lines = [(x, line, f"Column {x} says thing {line} at length.") for x in (20, 300) for line in range(60)]
    found = " ".join(one.text for one in passages(drawn(lines), "a.pdf"))
    assert found.split() == " ".join(text for _, _, text in lines).split()
