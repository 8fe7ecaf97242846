"""Search in scripts with combining marks or without spaces, also in an index that release 0.1.0 made."""

import re
import unicodedata

import pytest

from sagaplan.knowledge import lexical, passages, tables
from sagaplan.knowledge.passages import split_passages
from sagaplan.store.database import open_engine, transaction

WORDS_AND_TEXTS = [
    ("โรงงาน", "ห้ามสูบบุหรี่ในโรงงานทุกแห่ง"),
    ("น้ำ", "ปิดวาล์วน้ำก่อนซ่อม"),
    ("ที่", "จอดรถที่ลานด้านหลัง"),
    ("ໂຮງງານ", "ຫ້າມສູບຢາໃນໂຮງງານ"),
    ("រោងចក្រ", "ហាមជក់បារីក្នុងរោងចក្រនេះ"),
    ("စက်ရုံ", "ဒီစက်ရုံထဲမှာဆေးလိပ်မသောက်ရ"),
    ("བཟོ་གྲྭ", "བཟོ་གྲྭ་འདི་ཆེན་པོ་རེད།"),
    ("दिन", "आज का दिन लंबा है।"),
    ("दान", "यह दान बड़ा है।"),
    ("जहाज", "जहाज़ कल आएगा।"),
    ("407", "कमरा ४०७ खाली है।"),
    ("কলা", "কলা গুদামে আছে"),
    ("பால்", "பால் குளிராக உள்ளது"),
    ("பல்", "பல் வலிக்கிறது"),
    ("مضخة", "هَذِهِ مِضَخَّةٌ جَدِيدَةٌ"),
    ("משאבה", "זוֹ מַשְׁאֵבָה חֲדָשָׁה"),
    ("كتاب", "قرأت الكتاب أمس"),
    ("المصنع", "يعمل بالمصنع ليلا"),
    ("ألعاب", "هنا الألعاب كلها"),
    ("duong", "Đường này rất dài"),
    ("ISIK", "Işık çok parlak"),
    ("lodz", "Fabryka: Łódź"),
    ("ポンプ", "このポンプは熱い"),
    ("펌프", "펌프가 뜨겁다"),
    ("EQ-0001", "เครื่องEQ-0001เสีย"),
]
TABLE = "| Model | Note |\n|---|---|\n" + "| P-1 | Feed pump. Cast iron. |\n" * 70


def assert_each_is_found(base):
    for word, text in WORDS_AND_TEXTS:
        for form in ("NFC", "NFD"):
            hits = base.search(unicodedata.normalize(form, word), min_relevance=0.5)
            assert [hit.text for hit in hits] == [text]


@pytest.fixture
def texts(write):
    return [write(f"{number}.txt", text) for number, (_, text) in enumerate(WORDS_AND_TEXTS)]


def test_a_word_finds_its_sentence_and_no_other(database_url, open_base, texts):
    base = open_base(database_url)
    base.add(texts)
    assert_each_is_found(base)


def test_a_long_text_is_not_cut_between_a_letter_and_its_marks():
    assert {one.text[0] for one in split_passages("กก" + "ที่" * 600)} == {"ก", "ท"}


def test_an_older_index_is_brought_up_to_date(database_url, open_base, write, texts, monkeypatch):
    table = write("table.md", TABLE)
    with monkeypatch.context() as released:
        released.setattr(tables, "FORMAT", 1)
        released.setattr(lexical, "terms_to_store", lambda text: " ".join(re.findall(r"\w+", text.lower())))
        released.setattr(passages, "find_tables", lambda text: [])
        open_base(database_url).add([*texts, table], metadata={"team": "plant"})
    for file in texts[1:]:
        file.unlink()

    base = open_base(database_url)
    assert_each_is_found(base)
    report = base.add([texts[0], table])

    assert (report.unchanged, report.updated) == (["0.txt"], ["table.md"])
    assert [hit.text[:7] for hit in base.search("feed", where={"team": "plant"})] == ["| Model"] * 2
    base.remove([one.source for one in base.sources()])
    engine = open_engine(database_url)
    with transaction(engine) as connection:
        assert connection.execute(tables.frequencies.select()).all() == []
        assert connection.execute(tables.collections.select()).one().length == 0
    engine.dispose()
