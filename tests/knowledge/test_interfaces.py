import json
import subprocess
import sys

import pytest

from sagaplan.cli.app import main
from sagaplan.connectors.knowledge import KnowledgeConfig, knowledge_tools
from sagaplan.errors import ToolError
from sagaplan.tools.toolbox import lifespans_of


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["knowledge", *arguments])
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_commands_work_with_no_project(cli, write):
    write("docs/pump.md", "# Leaks\nTighten the \x1b[31mseal.")
    write("docs/scan.pdf", "junk")

    status, out, err = cli("add", "docs", "--meta", "team=plant")
    assert (status, out) == (0, "1 file added, 1 file skipped.\n")
    assert "docs/scan.pdf" in err
    [hit] = json.loads(cli("search", "tighten", "it", "--where", "team=plant", "--json")[1])
    assert (hit["id"], hit["heading"]) == ("docs/pump.md#1", "Leaks")
    assert "Tighten the \\x1b[31mseal." in cli("search", "tighten")[1]
    assert "1  docs/pump.md" in cli("list")[1]
    assert cli("remove", "--all")[:2] == (0, "Removed 1 file from the index.\n")
    assert "is empty" in cli("search", "tighten")[2]


@pytest.mark.parametrize(
    "arguments", ["add", "add missing", "add scan.pdf", "remove", "remove missing", "search a --where b"]
)
def test_bad_input_is_explained_and_exits_2(cli, write, arguments):
    write("scan.pdf", "junk")

    status, _, err = cli(*arguments.split())

    assert status == 2
    assert err.strip()


def test_a_projects_paths_need_no_separate_add(cli, write):
    write("sagaplan.toml", '[knowledge]\npaths = ["docs"]\ncollection = "plant"\n')
    write("docs/pump.txt", "Tighten the seal.")

    assert "docs/pump.txt#1" in cli("search", "seal")[1]
    assert cli("add")[1] == "1 file unchanged.\n"


async def test_a_worker_refreshes_the_paths_each_time_it_starts(write, tmp_path, open_base):
    tools = knowledge_tools(KnowledgeConfig(paths=["docs"]), root=tmp_path)
    [lifespan] = lifespans_of(tools)

    for text in ("old seal", "new seal"):
        write("docs/pump.txt", text)
        async with lifespan():
            assert [hit.text for hit in open_base().search("seal")] == [text]
            assert [hit.text for hit in tools.get("search_knowledge")("seal")] == [text]


async def test_a_worker_starts_without_its_documents_and_the_tool_recovers(write, tmp_path, caplog):
    tools = knowledge_tools(KnowledgeConfig(paths=["docs"]), root=tmp_path)
    search = tools.get("search_knowledge")

    async with lifespans_of(tools)[0]():
        assert "not ready" in caplog.text
        with pytest.raises(ToolError, match="docs"):
            search("seal")
        write("docs/pump.txt", "seal")
        assert [hit.source for hit in search("seal")] == ["docs/pump.txt"]


def test_declaring_the_tool_loads_nothing_heavy(tmp_path):
    program = (
        "import sys, sagaplan.knowledge.terms, sagaplan.cli.commands.knowledge\n"
        "from sagaplan.connectors.knowledge import *\n"
        "knowledge_tools(KnowledgeConfig(paths=['docs'], embeddings='a', reranker='b')).specs()\n"
        "print({'sqlalchemy', 'numpy', 'openai', 'sentence_transformers'} & set(sys.modules))"
    )

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert done.stdout == "set()\n"
    assert not (tmp_path / ".sagaplan").exists()
