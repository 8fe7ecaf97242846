import os

import pytest

from sagaplan import ToolError
from sagaplan.connectors import file_tools
from tests.connectors.calling import Call, call

OLD = b"pool = 5\r\nname = a\r\n"
CHANGES = [
    ("files.write", {"path": "app.conf", "content": "pool = 50\nname = a\n"}),
    ("files.write", {"path": "new/deep/note.txt", "content": "你好"}),
    ("files.delete", {"path": "app.conf"}),
]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "app.conf").write_bytes(OLD)
    (root / "app.conf").chmod(0o640)
    return root


@pytest.fixture
def tools(root):
    return file_tools(root=root)


def state(root):
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


async def test_files_are_listed_and_read(root, tools):
    (root / "docs").mkdir()
    (root / "docs" / "a.md").write_text("héllo", encoding="utf-16")

    listing = await call(tools, "files.list", recursive=True, pattern="*.md")

    assert listing == {"entries": [{"path": "docs/a.md", "kind": "file", "size": 12}], "truncated": False}
    assert (await call(tools, "files.read", path=str(root / "docs/a.md")))["text"] == "héllo"


async def test_nothing_outside_the_root_or_hidden_is_touched(root, tools, tmp_path):
    outside = tmp_path / "root-other"
    outside.mkdir()
    (outside / "secret").write_text("kept")
    (root / ".env").write_text("kept")
    for name, target in [("link", outside / "secret"), ("door", outside), ("env", root / ".env")]:
        (root / name).symlink_to(target)
    (root / "loose").symlink_to(outside / "new")

    for path in [
        "../root-other/secret",
        str(outside / "secret"),
        "link",
        "door/secret",
        "loose",
        ".env",
        "env",
    ]:
        for name, more in [("read", {}), ("list", {}), ("delete", {}), ("write", {"content": "x"})]:
            with pytest.raises(ToolError) as caught:
                await call(tools, f"files.{name}", path=path, **more)
            assert caught.value.code == "NOT_ALLOWED"
    assert [one["path"] for one in (await call(tools, "files.list", recursive=True))["entries"]] == [
        "app.conf"
    ]
    assert [path.read_text() for path in outside.iterdir()] == ["kept"]
    assert (await call(file_tools(root=root, hidden=True), "files.read", path=".env"))["text"] == "kept"


@pytest.mark.parametrize(
    "path", ["gone", ".", "pipe", "big", "image", "a\0b", "app.conf/x", "x" * 300, "loop"]
)
async def test_what_cannot_be_read_is_a_clear_refusal(root, path):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    (root / "big").write_text("x" * 101)
    (root / "image").write_bytes(b"\x89PNG")

    with pytest.raises(ToolError):
        await call(file_tools(root=root, max_bytes=100), "files.read", path=path)


async def test_the_approver_sees_a_diff_and_nothing_has_changed_yet(root, tools):
    change = await Call(tools, CHANGES[0][0], **CHANGES[0][1]).prepare()

    assert change.preview.splitlines()[0] == "Replace app.conf (20 bytes) with 19 bytes"
    assert change.preview.splitlines()[2:] == ["-pool = 5", "+pool = 50", " name = a"]
    assert (root / "app.conf").read_bytes() == OLD


@pytest.mark.parametrize(("name", "args"), CHANGES)
@pytest.mark.parametrize("known", [True, False])
async def test_a_compensation_restores_bytes_mode_and_absence(root, tools, name, args, known):
    before, change, target = state(root), Call(tools, name, **args), root / args["path"]

    result = await change.run()
    assert await change.attempt() == result
    assert (target.read_text("utf-8") if target.exists() else None) == args.get("content")

    for _ in range(2):
        await change.undo(result if known else None)
        assert state(root) == before


@pytest.mark.parametrize(("name", "args"), CHANGES)
async def test_an_unknown_write_cannot_land_after_its_compensation(root, tools, name, args):
    before, change = state(root), Call(tools, name, **args)
    await change.prepare()

    await change.undo(None)

    with pytest.raises(ToolError, match="already been compensated"):
        await change.attempt()
    assert state(root) == before


@pytest.mark.parametrize(("name", "args"), CHANGES)
async def test_someone_elses_later_change_is_not_undone(root, tools, name, args):
    change = Call(tools, name, **args)
    result = await change.run()
    (root / args["path"]).write_text("theirs")

    with pytest.raises(ToolError, match="changed by someone else"):
        await change.undo(result)
    assert (root / args["path"]).read_text() == "theirs"


async def test_a_file_that_changed_after_its_preview_is_left_alone(root, tools):
    change = Call(tools, "files.write", path="app.conf", content="mine")
    await change.prepare()
    (root / "app.conf").write_text("theirs")

    with pytest.raises(ToolError, match="changed since it was previewed"):
        await change.attempt()
    assert (root / "app.conf").read_text() == "theirs"


async def test_a_read_only_file_is_not_replaced(root, tools):
    (root / "app.conf").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await call(tools, "files.write", path="app.conf", content="x")


def test_settings_drop_the_writes_or_gate_them(root):
    assert list(file_tools(root=root, read_only=True).specs()) == ["files.list", "files.read"]
    assert file_tools(root=root, tools={"delete": {"approval": True}}).specs()["files.delete"].policy.gate


async def test_a_link_that_loops_is_no_way_out_of_the_root(root, tools, tmp_path):
    outside = tmp_path / "other"
    outside.mkdir()
    (outside / "secret").write_text("kept")
    for name, target in [("loop", "loop"), ("door", outside), ("detour", "loop/../door")]:
        (root / name).symlink_to(target)

    for path in ["loop/../door/secret", "detour/secret", "loop/../detour/secret"]:
        for name, more in [("read", {}), ("delete", {}), ("write", {"content": "x"})]:
            with pytest.raises(ToolError):
                await Call(tools, f"files.{name}", path=path, **more).run()
    with pytest.raises(ToolError):
        await call(tools, "files.list", path="loop/../door")
    assert [path.read_text() for path in outside.iterdir()] == ["kept"]
