"""What the contracts example reads from files, and what its rules make of that."""

import io
import textwrap
from importlib import import_module
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from markdown_it import MarkdownIt
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from sagaplan import ToolError
from tests.examples.copies import imported
from tests.support.public_data import public_data


@pytest.fixture(scope="module")
def contracts(tmp_path_factory):
    with imported("contracts", tmp_path_factory.mktemp("copy")) as module:
        yield module


@pytest.fixture
def read(contracts):
    def read(name, content):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return contracts.read_contract(name)

    return read


def sample(name):
    return Path("samples", name).read_text(encoding="utf-8")


def findings(contracts, contract):
    checks = list(contracts.CHECKS)
    judged = [contracts.judge_clause(clause, checks, contract.language) for clause in contract.clauses]
    return [(one.clause, finding.check, finding.quote) for one in judged for finding in one.findings]


def pdf(*pages, password=None):
    """Each page is its text, or None for a scan."""

    def names(**entries):
        named = {key: NameObject(one) if isinstance(one, str) else one for key, one in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): one for key, one in named.items()})

    writer = PdfWriter()
    for text in pages:
        page, stream, picture = writer.add_blank_page(600, 800), StreamObject(), StreamObject()
        picture.update(names(Subtype="/Image"))
        font = names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica", Encoding="/WinAnsiEncoding")
        resources = names(Font=names(F=font)) if text else names(XObject=names(I=picture))
        lines = "".join(f"<{line.encode('cp1252').hex()}> Tj T* " for line in (text or "").splitlines())
        stream.set_data(f"BT /F 10 Tf 12 TL 20 780 Td {lines}ET".encode() if text else b"/I Do")
        page[NameObject("/Resources")] = resources
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "kind", "flagged"),
    [
        ("supply.md", "commercial", "2 changes, 3 payment, 4 liability, 4 liability, 5 termination"),
        ("purchase-zh.md", "commercial", "2 payment, 3 liability"),
        ("employment.txt", "employment", "3 non_compete, 3 non_compete"),
        ("employment-zh.txt", "employment", "1 term, 3 social_insurance, 4 non_compete, 4 non_compete"),
        ("lease.txt", "general", "3 termination"),
    ],
)
def test_each_sample_has_its_kind_and_its_findings_however_it_is_saved(contracts, read, name, kind, flagged):
    contract = contracts.read_contract(f"samples/{name}")
    found = findings(contracts, contract)
    assert (contract.kind, ", ".join(f"{n} {check}" for n, check, _ in found)) == (kind, flagged)

    text = sample(name)
    windows, spaced = text.replace("\n", "\r\n").encode("utf-16"), "\ufeff" + text.replace("\n", " \n\n")
    for saved in (windows, spaced, text.replace(" ", "\xa0")):
        assert findings(contracts, read(name, saved)) == found


def test_a_sentence_is_whole_across_narrow_lines_and_the_pages_of_a_pdf(contracts, read):
    first, second = sample("employment.txt").split("any\n")
    contract = read("a.pdf", pdf(f"{first}any\nPage 1 of 2", f"{second}2"))
    assert contract.clauses == contracts.read_contract("samples/employment.txt").clauses

    narrow = [part for line in sample("employment-zh.txt").splitlines() for part in textwrap.wrap(line, 16)]
    expected = findings(contracts, contracts.read_contract("samples/employment-zh.txt"))
    assert findings(contracts, read("narrow.txt", "\n".join(narrow))) == expected


def test_a_word_file_is_read_with_its_numbers_its_tables_and_its_changes_accepted(contracts, read):
    document = docx.Document()
    document.add_heading("Service Agreement")
    for row, cells in zip(document.add_table(2, 2).rows, ["Client:|Ash Ltd", "Provider:|Elm"], strict=True):
        row.cells[0].text, row.cells[1].text = cells.split("|")
    document.add_paragraph("The Provider shall clean the windows.", "List Number")
    paragraph = document.add_paragraph("The Client shall pay within ", "List Number")
    for change, tag, days in (("del", "delText", 30), ("ins", "t", 90)):
        xml = f"<w:{change} {nsdecls('w')}><w:r><w:{tag}>{days}</w:{tag}></w:r></w:{change}>"
        paragraph._p.append(parse_xml(xml))
    paragraph.add_run(" days.")
    document.save("a.docx")

    contract = contracts.read_contract("a.docx")

    assert contract.clauses[2].text == "2. The Client shall pay within 90 days."
    assert [party.name for party in contracts.find_parties(contract)] == ["Ash Ltd", "Elm"]
    assert contract.notes == ["The file has tracked changes, which were read as accepted."]


PROSE = "The Buyer shall pay the price of the goods."


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("scan.pdf", pdf(None), "scan and no text on page 1.*scan.pdf.txt"),
        ("half.pdf", pdf(PROSE, None), "page 2"),
        ("font.pdf", pdf("Wkh Exbhu vkdoo sdb wkh sulfh"), "garbled"),
        ("cut.pdf", pdf(PROSE)[:150], "cannot be read as a PDF"),
        ("locked.pdf", pdf(PROSE, password="x"), "password"),
        ("bad.docx", PROSE, "cannot be read as a Word file"),
        ("old.doc", PROSE, "Save it as one"),
        ("empty.txt", "", "no text"),
        ("twice.txt", f"{PROSE} It’s due.".encode().decode("cp1252"), "garbled at.*â€"),
        ("legacy.txt", f"{PROSE} £5".encode("cp1252"), "--input encoding"),
        ("german.txt", "Der Käufer zahlt den Preis.", "neither English nor Chinese"),
        ("../outside.txt", PROSE, "CONTRACTS_FOLDER"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, name, content, fault):
    with pytest.raises(ToolError, match=f"{name}.*{fault}"):
        read(name, content)


def test_a_scan_falls_back_to_its_transcript_and_says_so(read):
    Path("signed.pdf.txt").write_text(sample("lease.txt"))
    contract = read("signed.pdf", pdf(None))
    assert len(contract.clauses) == 4 and "transcript" in contract.notes[0]


@pytest.mark.parametrize(
    ("sentence", "check"),
    [
        ("Payment is net 90.", "payment"),
        ("The Buyer shall pay within one hundred and twenty days.", "payment"),
        ("The Buyer shall pay within 50 business days.", "payment"),
        ("The Buyer shall pay within sixty (60) days.", None),
        ("甲方应在验收后９０个工作日内付款。", "payment"),
        ("甲方应在2027年3月15日后十日内付款。", None),
        ("甲方应在二〇二七年三月十五日后十日内付款。", None),
        ("合同期限三年，试用期六个月。", None),
        ("合同期限三年，试用期一年。", "term"),
        ("竞业限制期限为二十四个月。", None),
        ("竞业限制期限为两年半。", "non_compete"),
        ("The Employee shall not compete for two and a half years.", "non_compete"),
        ("The Employee waives social insurance.", "social_insurance"),
        ("甲方依法为乙方缴纳社会保险。", None),
        ("Neither party may amend the terms without the other's consent.", None),
        ("Neither party may terminate this agreement without cause.", None),
    ],
)
def test_the_rules_read_periods_and_denials(contracts, sentence, check):
    clause = contracts.Clause(index=1, title="", text=sentence)
    judged = contracts.judge_clause(clause, list(contracts.CHECKS), "en")
    assert [one.check for one in judged.findings] == ([check] if check else [])


@pytest.mark.parametrize("quote", ["", "a", "0 days of receiving", "The Buyer shall ... each invoice"])
def test_an_opinion_refuses_a_quote_that_is_not_verbatim(contracts, read, quote):
    contract = read("short.txt", "Terms\nThe Buyer shall pay each invoice within 90 days of receiving it.")
    finding = contracts.Finding(check="payment", quote=quote, concern="Late.", by="model")
    review = contracts.Review(checks=[], judged=[{"clause": 1, "by_model": True, "findings": [finding]}])
    with pytest.raises(ToolError, match="not in its clause"):
        contracts.write_opinion(contract, review, [])


@pytest.mark.parametrize("text", ["1. a <img src=x> ![c](d) **e** &amp; \\", "# a", "- a", "> `a`"])
def test_a_quote_is_shown_as_it_was_written(contracts, text):
    (_, _, inline, _, _) = MarkdownIt().parse(f"> {import_module('opinion').line(text)}")
    assert [(child.type, child.content) for child in inline.children] == [("text", text)]


@pytest.mark.parametrize(
    ("name", "kind", "last", "flagged"),
    [
        ("cloud-service-agreement.md", "commercial", "13. Definitions", {4, 5, 8, 9, 12}),
        ("mutual-nda.md", "general", "11. General", {5}),
    ],
)
def test_common_papers_contracts_are_split_by_their_sections(contracts, read, name, kind, last, flagged):
    contract = read(name, (public_data("contracts") / name).read_bytes())
    assert (contract.kind, contract.clauses[-1].title) == (kind, last)
    assert last.startswith(f"{contract.clauses[-1].index}.")
    assert {clause for clause, _, _ in findings(contracts, contract)} == flagged
    assert "span" not in contract.model_dump_json()
