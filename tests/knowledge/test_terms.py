import pytest

from sagaplan.knowledge.terms import is_code, terms


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The pumps are overheating", ["pump", "overh"]),
        ("the café’s pump", ["cafe", "pump"]),
        ("设备过热", ["设备", "备过", "过热"]),
        ("泵EQ-0001坏", ["泵", "eq-0001", "eq", "0001", "坏"]),
        ("ＥＱ‑０００１.", ["eq-0001", "eq", "0001"]),
        ("PodCrashLooping", ["podcrashloop", "pod", "crash", "loop"]),
        ("\x1b[32mpump\x1b[0m\u00a0seal", ["pump", "seal"]),
        ("free_bytes", ["free_bytes", "free", "byte"]),
        ("ask IT about it", ["ask", "it"]),
        ("?! ' \" \\ *", []),
    ],
)
def test_text_becomes_comparable_terms(text, expected):
    assert terms(text) == expected


def test_a_code_is_found_inside_a_path():
    assert "eq-0001" in terms("see manuals/EQ-0001.pdf")


def test_numbers_dates_and_short_names_are_not_codes():
    found = terms("EQ-0001 E404 p95 2024-03-01 3.14 k8s 24-hour")
    assert [term for term in found if is_code(term)] == ["eq-0001", "e404"]
