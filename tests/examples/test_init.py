import json
import shutil
from pathlib import Path

import pytest

from sagaplan.cli import main
from sagaplan.cli.commands import init as command

MINIMAL = ["README.md", "playbooks/remember.yaml", "sagaplan.toml", "tools.py"]


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    (tmp_path / "desk").mkdir()
    monkeypatch.chdir(tmp_path / "desk")

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["init", *arguments])
        return ended.value.code, "".join(capsys.readouterr())

    return run


def files(folder="."):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_with_no_name_the_smallest_project_is_made_here(init):
    status, said = init()
    assert (status, files()) == (0, MINIMAL)
    assert said.endswith('\n\n  sagaplan run "Remember to water the plants" --id plants\n')


@pytest.mark.parametrize("name", command._EXAMPLES)
def test_each_example_goes_to_a_folder_of_its_name_and_says_how_to_begin(init, name):
    status, said = init(name)
    assert status == 0
    assert {"README.md", "sagaplan.toml", "tools.py"} < set(files(name))
    assert f"  cd {name}\n  sagaplan " in said


def test_the_folder_is_made_and_can_be_pasted(init):
    assert "  cd 'new/my shop'\n" in init("minimal", "new/my shop")[1]
    assert json.loads(init("minimal", "other", "--json")[1])["files"] == files("new/my shop") == MINIMAL


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("../nowhere")])
def test_nothing_is_written_if_a_file_is_in_the_way(init, make):
    make(Path("tools.py"))
    status, said = init()
    assert (status, list(Path().iterdir())) == (2, [Path("tools.py")])
    assert "already has tools.py" in said


def test_a_repositorys_own_readme_is_kept(init):
    Path("README.md").write_text("Mine")
    status, said = init()
    assert (status, files(), Path("README.md").read_text()) == (0, MINIMAL, "Mine")
    assert "Your README.md is kept" in said


def test_a_copy_that_fails_leaves_no_file(init):
    Path("playbooks").touch()
    status, said = init()
    assert (status, files()) == (2, ["playbooks"])
    assert "Cannot write playbooks" in said


@pytest.mark.parametrize(
    ("name", "hint"),
    [("reserch", "Did you mean 'research'?"), (".", "sagaplan init minimal ."), ("../cli", "minimal ../cli")],
)
def test_a_wrong_name_lists_the_examples(init, name, hint):
    status, said = init(name)
    assert (status, files()) == (2, [])
    assert hint in said
    assert all(f"\n  {example} " in said for example in ("incident", "minimal", "research"))


def test_what_an_example_made_when_it_ran_is_not_copied(init, tmp_path, monkeypatch):
    used = shutil.copytree(command._EXAMPLES["minimal"], tmp_path / "minimal")
    for file in ("__pycache__/tools.pyc", "data/note.txt", ".sagaplan/sagaplan.db", ".env"):
        (used / file).parent.mkdir(exist_ok=True)
        (used / file).touch()
    monkeypatch.setitem(command._EXAMPLES, "minimal", used)
    init()
    assert files() == MINIMAL
