"""The manual's links lead somewhere, and it names every error code and setting."""

import re
from importlib import import_module
from pathlib import Path

import sagaplan
from sagaplan.settings import EnvSettings
from tests.docs import diagrams

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_every_error_code_is_documented():
    sources = [path for path in (ROOT / "sagaplan").rglob("*.py") if "examples" not in path.parts]
    pattern = r'(?:code ?= ?|Failure\.of\(|refusal\(|\.problem\()\s*"([A-Z_]+)"'
    codes = {code for path in sources for code in re.findall(pattern, path.read_text(encoding="utf-8"))}
    manual = "".join(map(prose, PAGES))
    # These two belong to base classes, and every raise of them gives a code of its own.
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in manual} <= {"ERROR", "REFUSED"}


def test_every_setting_is_listed():
    for path in (ROOT / "sagaplan").rglob("*.py"):
        if "(EnvSettings)" in path.read_text(encoding="utf-8"):
            import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    fields = [field for group in EnvSettings.__subclasses__() for field in group.model_fields.items()]
    names = {str(field.validation_alias or f"SAGAPLAN_{name.upper()}") for name, field in fields}
    listed = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    assert len(names) > 15
    assert {name for name in names if name not in listed} == set()


def test_every_public_name_is_listed():
    listed = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [
        name for name in sagaplan.__all__ if f"`{name}`" not in listed or not getattr(sagaplan, name)
    ] == []


def test_the_state_diagrams_are_those_of_the_tables():
    text = diagrams.PAGE.read_text(encoding="utf-8")
    assert text.count("%% machine.") == 3
    assert diagrams.redrawn(text) == text, "Redraw them with: python -m tests.docs.diagrams"
