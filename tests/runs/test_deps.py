"""What a program gives its tools: `deps`, and a project's sagaplan.toml."""

import json
import os
from contextlib import asynccontextmanager

import pytest

import sagaplan
from sagaplan import BadInput, Client, Context, Plan, Toolbox, ToolError, Worker
from tests.support.fixtures import step


def yielding(tools, value):
    @tools.lifespan
    @asynccontextmanager
    async def lifespan():
        yield value


def test_every_part_of_a_tool_gets_what_the_program_gave(settings, tools):
    yielding(tools, "unused")

    @tools.write
    def book(ctx: Context) -> None:
        ctx.deps.append("write")

    @tools.read(inline=True)
    async def refuse(ctx: Context) -> None:
        ctx.deps.append("read")
        raise ToolError("No.")

    book.prepare(lambda ctx: ctx.deps.append("prepare"))
    book.compensate(lambda ctx: ctx.deps.append("undo"))
    plan = Plan.model_validate({"steps": [step("a", "book"), step("b", "refuse", after=["a"])]})
    sagaplan.run(plan, tools, deps=(effects := []))
    assert effects == ["prepare", "write", "read", "undo"]


async def test_a_tool_gets_what_the_nearest_lifespan_yields(start, tools):
    def deps(ctx: Context) -> str:
        return ctx.deps

    for prefix, value in (("crm", "its pool"), ("bare", None)):
        (inner := Toolbox()).read(deps)
        yielding(inner, value)
        tools.include(inner, prefix=prefix)
    tools.read(deps)
    yielding(tools, "the outer pool")
    steps = [step("a", "crm.deps"), step("b", "bare.deps"), step("c", "deps")]
    view = await (await start(steps, plan={"result": "${[a, b, c]}"})).result()
    assert view.result == ["its pool", "the outer pool", "the outer pool"]


async def test_a_program_gets_a_project_as_the_command_has_it(settings, tools, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != "SAGAPLAN_HOME"})
    (project := tmp_path / "shop").joinpath("playbooks").mkdir(parents=True)
    (project / "sagaplan.toml").write_text(f'name = "{tools.name}"\ncalculator = true\n[files]\nroot = "."')
    (project / ".env").write_text("SAGAPLAN_HOME=state")
    playbook = {"matches": ["add up"], "steps": [step("it", "calculate", {"expression": "2 + 3"})]}
    playbook["result"] = "${it}"
    (project / "playbooks" / "add.json").write_text(json.dumps(playbook))
    before = os.getcwd()
    async with await Client.connect(project=project) as client, Worker(project=project / "sagaplan.toml"):
        assert (await (await client.start("add up")).result()).result == 5
    assert os.getcwd() == before and list((project / "state").glob("*.db"))
    with pytest.raises(BadInput, match="not both"):
        Worker(tools, project=project)
    with pytest.raises(BadInput, match=r"no sagaplan\.toml"):
        Worker(project=tmp_path)


@pytest.mark.parametrize("file", [".env", "tenant_settings.py"])
def test_a_second_project_never_gets_the_values_of_the_first(tmp_path, monkeypatch, file):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        (folder / "sagaplan.toml").write_text('tools = "tools.py"')
        imports = "import sagaplan" if file == ".env" else "import sagaplan, tenant_settings"
        (folder / "tools.py").write_text(f"{imports}\ntools = sagaplan.Toolbox()")
        (folder / file).write_text(f"TENANT='{name}'")
    for _ in range(2):
        Worker(project=tmp_path / "a")
    with pytest.raises(sagaplan.SetupError, match=r"TENANT|tenant_settings"):
        Worker(project=tmp_path / "b")
