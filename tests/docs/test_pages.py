from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAMP_TO_OSLO = {
    "steps": [
        {"id": "price", "tool": "get_price", "args": {"item": "lamp"}},
        {"id": "pay", "tool": "charge", "args": {"cents": "${price.cents}"}},
        {"id": "send", "tool": "ship", "args": {"item": "lamp", "to": "Oslo"}, "after": ["pay"]},
    ],
    "result": "${send}",
}


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_tutorial_charges_each_order_once_and_asks_the_model_once(reader, model):
    model.add(LAMP_TO_OSLO)

    reader.follow(ROOT / "docs/tutorial.md")

    entries = [entry.read_text().strip() for entry in reader.folder.glob("bank/*")]
    (from_python,) = (entry for entry in entries if entry.endswith("65000") and not entry.startswith("sofa:"))
    assert sorted(entry for entry in entries if entry != from_python) == [
        "crash: charged 4000",
        "lost: refunded 4000",
        "mug: charged 900",
        "oslo: charged 4000",
        "paris: charged 900",
        "sofa: charged 65000",
    ]
    assert len(model.requests) == 1


def test_the_readmes_blocks_run(reader):
    assert reader.follow(ROOT / "README.md"), "README.md has no python or console block."


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("console\n$ false", "exited 1, not 0"),
        ("console\n$ true  # exits 3", "exited 0, not 3"),
        ("console\n$ echo one two\ntwo ... one", "lacks 'two ... one'"),
        ("python\nraise KeyError('here')", "KeyError: 'here'"),
    ],
)
def test_a_page_that_is_wrong_fails(reader, tmp_path, block, complaint):
    (tmp_path / "page.md").write_text(f"```sh\nexit 7\n```\n\n```{block}\n```\n")
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(tmp_path / "page.md")


def test_the_example_of_secrets_runs(reader):
    assert reader.follow(ROOT / "docs/secrets.md")
