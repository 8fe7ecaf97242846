import os
import subprocess
import sys
from pathlib import Path

import pytest

from sagaplan.errors import SagaplanError, SetupError
from sagaplan.project.loading import load_config, load_dotenv, load_project
from tests.connectors.desk import Desk

SHOP = """\
from __future__ import annotations
from dataclasses import dataclass
from pydantic import BaseModel
from sagaplan import Toolbox

print("loading")
tools = Toolbox("shop")

@dataclass
class Line:
    cents: int

class Order(BaseModel):
    lines: list[Line]

@tools.read
def find_order() -> Order:
    return Order(lines=[Line(5)])
"""
TWO = "from sagaplan import Toolbox\nfirst = Toolbox('a')\nsecond = Toolbox('b')\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return tmp_path


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))


def refusal(tools=None):
    with pytest.raises(SetupError) as caught:
        load_project(tools)
    return caught.value


@pytest.mark.parametrize(
    ("file", "option"),
    [
        ("shop.py", "shop.py"),
        ("shop.py", "shop.py:tools"),
        ("shop.py", "shop:tools"),
        ("my tools/the-shop.v2.py", "my tools/the-shop.v2.py"),
        ("email.py", "email.py"),
    ],
)
def test_a_toolbox_loads_and_what_it_prints_goes_to_stderr(file, option, capsys):
    write(file, SHOP)

    tools = load_project(option).tools

    assert (tools.name, tools.get("find_order")().lines[0].cents) == ("shop", 5)
    assert capsys.readouterr() == ("", "loading\n")
    assert "tools" not in vars(sys.modules["email"])


def test_a_file_imports_its_neighbours_and_runs_once(capsys):
    write("app/shop.py", SHOP + "import refunds\n")
    write("app/refunds.py", "from shop import tools\n@tools.write\ndef refund() -> None: ...\n")

    assert list(load_project("app/shop.py").tools.specs()) == ["find_order", "refund"]
    assert capsys.readouterr().err == "loading\n"


def test_a_file_in_a_package_may_import_relatively():
    write("src/acme/__init__.py", "")
    write("src/acme/shop.py", SHOP)
    write("src/acme/main.py", "from .shop import tools\nalias = tools\n")

    assert load_project("src/acme/main.py").tools.name == "shop"


@pytest.mark.parametrize(
    ("text", "option", "message"),
    [
        ("a = 1\nb = (\n", "t.py", "t.py, line 2: SyntaxError"),
        ("import json\njson.loads('')\n", "t.py", "t.py, line 2: JSONDecodeError"),
        ("\nimport no_such_library\n", "t:tools", "t.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit('no key')\n", "t.py", "t.py, line 1: SystemExit: no key"),
        (TWO + "@first.read(timeot=1)\ndef f(): ...\n", "t.py", "t.py, line 4: Tool 'f'"),
        ("a = 1\n", "t.py", "has no toolbox. Declare one"),
        (TWO, "t.py", "several toolboxes: first, second. Name one, as in t.py:second"),
        (TWO, "t.py:secnd", "Did you mean 'second'"),
        (TWO, "tt.py", "no Python file at tt.py. Did you mean 't.py'"),
        (TWO, "gone:tools", "No module named 'gone'"),
        (TWO, ".", "no Python file"),
    ],
)
def test_tools_that_cannot_be_loaded_give_the_place_and_the_cause(text, option, message):
    write("t.py", text)
    assert message in refusal(option).message


def test_no_tools_at_all_says_what_to_do():
    assert (refusal().code, "sagaplan init" in refusal().message) == ("NO_TOOLS", True)
    write("sagaplan.toml", 'name = "empty"')
    assert (refusal().code, "names no tools" in refusal().message) == ("NO_TOOLS", True)


def test_the_option_replaces_only_the_tools_key(folder):
    write("shop.py", SHOP + "import os\nos.chdir('playbooks')\n")
    write("playbooks/a.yaml", "")
    write("sagaplan.toml", 'name = "ops"\ntools = "gone.py"\ncalculator = true\n[files]\nroot = "playbooks"')

    project = load_project("shop.py")

    assert (project.tools.name, project.playbooks) == ("ops", folder / "playbooks")
    assert {"find_order", "calculate", "files.read"} < set(project.tools.specs())


def test_every_connector_loads_and_a_server_that_is_down_costs_only_its_own_tools(folder, caplog):
    args = Desk(folder, over_http=False).args
    write(
        "sagaplan.toml",
        f"""
        [calculator]
        [knowledge]
        [sql]
        url = "sqlite:///shop.db"
        [http.crm]
        base_url = "http://127.0.0.1/crm"
        [mcp.down]
        command = "./no-such-program"
        [mcp.desk]
        command = {sys.executable!r}
        args = {args!r}
        tools.open_ticket.compensate = {{ tool = "close_ticket", args = {{ id = "${{result.id}}" }} }}
        """,
    )

    specs = load_project(None).tools.specs()

    assert {"calculate", "search_knowledge", "sql.query", "crm.get", "desk.echo"} < set(specs)
    assert specs["desk.open_ticket"].policy.undo.name == "desk.close_ticket"
    assert "'down' is unavailable" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tool = "a.py"', "tool: No such key. Did you mean 'tools'?"),
        ('[mcp.git]\ncomand = "x"', "mcp.git.comand: No such key. Did you mean 'command'?"),
        ('[mcp.a]\nurl = "x"\ntools.b.approval = { role = "c" }', "Did you mean 'roles'?"),
        ('[mcp.a]\nurl = "x"\ntools.b.timeout = "soon"', "mcp.a.tools.b.timeout: 'soon' is not a duration"),
        ("[mcp.a]", "mcp.a: Give either command"),
        ('[mcp."a b"]\nurl = "x"', "cannot be the prefix of a tool's name"),
        ("[knowledge]\npath = []", "Did you mean 'paths'?"),
        ('[files]\nroot = "."\ncalculator = true', "move it above the first [table]"),
        ('[files]\nroot = "gone"', "not a folder"),
        (
            '[sql]\nmax_rows = "9"',
            "2 problems:\n  sql.url: This key is required.\n  sql.max_rows: Give a whole",
        ),
        ('playbooks = "gone"', "not a folder"),
        ("name = “shop”", "left double quotation mark"),
        ('name =\xa0"shop"', "no-break space"),
        ('tools = "C:\\work\\tools.py"', "single quotes"),
        ("calculator = True", "lower case"),
        ('```toml\nname = "a"\n```', "Remove the ```"),
        ('name = "a', "not closed"),
    ],
)
def test_a_slip_in_the_file_names_its_place_and_the_fix(text, message):
    write("sagaplan.toml", text)
    error = refusal()
    assert (error.code, message in error.message) == ("BAD_CONFIG", True), error.message


def test_the_config_has_defaults_and_needs_neither_servers_nor_secrets(folder):
    assert (load_config().root, load_config().mcp, load_config().knowledge.paths) == (folder, {}, ())
    write("sagaplan.toml", '[mcp.a]\ncommand = "${NOT_SET}"')
    assert load_config().mcp["a"].command == "${NOT_SET}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_both_files_are_read_as_windows_saves_them(encoding):
    write("sagaplan.toml", 'name = "café"\r\n', encoding)
    write(".env", 'OWNER=José\r\nexport NOTE="a b#1" # why\r\n', encoding)

    load_dotenv()

    assert (load_config().name, os.environ["OWNER"], os.environ["NOTE"]) == ("café", "José", "a b#1")


def test_dotenv_never_overrides_and_names_a_line_that_it_skips(capsys):
    os.environ["KEPT"] = "shell"
    write(".env", "KEPT=file\n\nset TOKEN=hunter22\nAFTER=${KEPT}!\n")

    load_dotenv()

    assert (os.environ["KEPT"], os.environ["AFTER"]) == ("shell", "shell!")
    warning = capsys.readouterr().err
    assert "line 3" in warning and "hunter22" not in warning


def test_a_dotenv_folder_is_passed_over_and_a_legacy_encoding_refused(folder):
    (folder / ".env").mkdir()
    load_dotenv()
    (folder / ".env").rmdir()
    write(".env", "OWNER=José", "cp1252")
    with pytest.raises(SagaplanError, match="Save it as UTF-8"):
        load_dotenv()


def test_loading_a_project_imports_nothing_heavy_under_any_locale():
    write("shop.py", SHOP)
    write(".env", "OWNER=José")
    write("sagaplan.toml", 'tools = "shop.py"\ncalculator = true\n[knowledge]\n[files]\nroot = "."')
    script = (
        "import os, sys; from sagaplan.project.loading import *; load_dotenv(); load_project(None);"
        "print(os.environb[b'OWNER'], {'temporalio', 'sqlalchemy', 'openai', 'mcp'} & set(sys.modules))"
    )
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

    printed = subprocess.check_output([sys.executable, "-c", script], env=ascii_only, text=True)

    assert printed == f"{'José'.encode()} set()\n"
