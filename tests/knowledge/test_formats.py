import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from sagaplan.errors import BadInput, SetupError
from sagaplan.knowledge.files import read
from sagaplan.knowledge.passages import split_passages

CHINESE = "设备温度过高时，请先停机检查轴承。"
MANUAL = """---
title: Pump care
version: 1.10
tags: [plant, water]
---
Read this first.

# Pump
## Overheating
```sh
# not a heading
```
## Spare parts

Leaks
-----
Tighten the seal.
"""


def passages(data, name):
    content = read(data.encode() if isinstance(data, str) else data, name)
    return [passage for document in content.documents for passage in document.passages]


def pdf(*pages, password=None):
    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    font = names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    writer = PdfWriter()
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), StreamObject()
        stream.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = names(Font=names(F=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_markdown_is_split_by_its_headings(ending):
    data = MANUAL.replace("\n", ending).encode()

    assert [(one.heading, one.text) for one in passages(data, "a.md")] == [
        (None, "Read this first."),
        ("Pump > Overheating", "```sh\n# not a heading\n```"),
        ("Pump > Spare parts", "Spare parts"),
        ("Pump > Leaks", "Tighten the seal."),
    ]
    assert read(data, "a.md").metadata == {
        "title": "Pump care",
        "version": "1.10",
        "tags": ["plant", "water"],
    }


@pytest.mark.parametrize("more", [b"", b'x: "\\UFFFFFFFF"\n', b'x: "\\U00110000"\n'])
def test_broken_front_matter_is_named_and_kept_as_text(more):
    data = b"---\n" + more + b"title: a: [b\n---\nBody"

    assert "front matter" in read(data, "a.md").warnings[0]
    assert "title: a: [b" in str(passages(data, "a.md"))


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["word " * 90, "\n\n", "One. ", "长" * 700, "。", "x" * 1600]), max_size=12))
def test_cutting_long_text_loses_nothing(parts):
    text = "".join(parts)
    cut = [passage.text for passage in split_passages(text)]

    assert "".join("".join(cut).split()) == "".join(text.split())
    assert all(len(one.encode()) <= 1500 for one in cut)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "gb18030"])
@pytest.mark.parametrize(
    "text", [f"EQ-0001 {CHINESE}", "Pump 7: 水泵过热", "Pump 7: 設備溫度過高時，請先停機，再查看水泵的外部。"]
)
def test_unicode_and_gb18030_read_the_same(encoding, text):
    assert [one.text for one in passages(text.encode(encoding), "a.txt")] == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Résumés of the naïve élèves", "cp1252"),
        ("The pump’s seal isn’t new", "cp1252"),
        ("INFORMAÇÃO e manutenção", "latin-1"),
        ("Größe ändern", "latin-1"),
        ("шумы воды", "cp1251"),
        ("設備溫度過高時，請先停機檢查軸承。", "big5"),
        ("ポンプが過熱しています", "shift_jis"),
        ("ポンプが過熱しています", "euc_jp"),
        ("펌프가 과열되었습니다", "euc_kr"),
    ],
)
def test_another_legacy_encoding_is_refused_rather_than_misread(text, encoding):
    data = text.encode(encoding)
    data.decode("gb18030")

    with pytest.raises(BadInput, match=r"a\.txt, line 1.*Save it as UTF-8"):
        read(data, "a.txt")


@pytest.mark.parametrize("data", [CHINESE.encode()[:-2], b"text\x00\x01" + b"more " * 40])
def test_damaged_text_is_refused(data):
    with pytest.raises(BadInput, match=r"a\.txt, line 1"):
        read(data, "a.txt")


def test_a_pdf_is_read_by_page_and_its_scanned_pages_are_named():
    data = pdf("Start here", "", "Replace the seal")

    assert [(one.page, one.text) for one in passages(data, "a.pdf")] == [
        (1, "Start here"),
        (3, "Replace the seal"),
    ]
    assert "page 2" in read(data, "a.pdf").warnings[0]


@pytest.mark.parametrize(
    ("data", "fault"),
    [(pdf("", ""), "scan"), (pdf("Text")[:150], "cannot be read"), (pdf("Text", password="x"), "password")],
    ids=["scanned", "broken", "locked"],
)
def test_an_unreadable_pdf_is_named(data, fault):
    with pytest.raises(BadInput, match=rf"a\.pdf.*{fault}"):
        read(data, "a.pdf")


def test_a_missing_pdf_extra_gives_its_install_command(monkeypatch):
    data = pdf("Text")
    monkeypatch.setitem(sys.modules, "pypdf", None)

    with pytest.raises(SetupError, match=r"pip install '\.\[pdf\]'"):
        read(data, "a.pdf")


@pytest.mark.parametrize("line", ['{"a": 1', "[1, 2]", '{"a": 1, "a": 2}', '{"a": 1} {"a": 2}', "[" * 5000])
def test_a_bad_record_is_refused_with_its_line(line):
    with pytest.raises(BadInput, match=r"a\.jsonl, line 3"):
        read(f'{{"a": 1}}\n\n{line}\n'.encode(), "a.jsonl")


def test_records_are_named_by_their_id_where_it_is_unique():
    lines = ['{"case_id": 7}', '{"id": "A"}', '{"id": "A"}', '{"note": "one\u2028two"}']

    documents = read("\n".join(lines).encode(), "a.jsonl").documents

    assert [one.key for one in documents] == ["7", "line 2", "line 3", "line 4"]
