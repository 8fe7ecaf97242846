"""Plan files as people save them give the same plan, or a message that names the cause."""

import json
from pathlib import Path
from typing import Any

import pytest

from sagaplan import Plan
from sagaplan.errors import BadInput
from sagaplan.plan.problems import InvalidPlan
from sagaplan.plan.transport import pack, unpack
from tests.plan.shop import EVERYTHING, checked, codes, tools, with_order

TEXT = EVERYTHING.replace("Ship an order", "发货 😀").replace("settle", "等待")
PLAN = checked(TEXT).accepted()


def load(folder: Path, content: str | bytes) -> Plan:
    path = folder / "plan.yaml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Plan.load(path)


SAVED = {
    "mark": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "unmarked utf-16": TEXT.encode("utf-16-be"),
    "tabs after keys": TEXT.replace("tool: ", "tool:\t").replace("\nsteps:", "\t\nsteps:"),
    "fence": f"Here is the plan:\n\n```yaml\n{TEXT}```\n\nRun it with:\n```sh\nsagaplan run\n```\n",
    "document markers": f"%YAML 1.2\n---\n{TEXT}---\n",
    "json with tabs and escapes": json.dumps(PLAN.document(), indent="\t"),
    "fenced json": f"```json\n{json.dumps(PLAN.document())}\n```",
    "json with a trailing comma": json.dumps(PLAN.document(), ensure_ascii=False)[:-1] + ",}",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_the_way_a_file_is_saved_does_not_change_the_plan(tmp_path: Path, content: str | bytes) -> None:
    assert tools.check(load(tmp_path, content)).accepted() == PLAN


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("steps:\n- id: a\n  args: {id: ${o.id}}", 3, 'needs quotes: "${o.id}"'),
        ("steps:\n- id: a\n  when: [${a.b} > 1]", 3, 'needs quotes: "${a.b}"'),
        ("steps:\n\t- id: a", 2, "with a tab"),
        ("goal:\u00a0x\nsteps: []", 1, "U+00A0"),
        ("steps:\n- id: a\n  tool：find\n  after: b", 3, "full-width colon"),
        ('goal: "C:\\Users\\x"\nsteps: []', 1, "backslash"),
        ('steps: []\ngoal: "open\n\n', 2, "never closed"),
        ("steps: []\ngoal: Fix this: now", 2, "quote text"),
        ('{\n// why\n"steps": []}', 2, "no comments"),
        ("steps: []\ngoal: a\x00", 2, "U+0000"),
        ("steps: []\n---\nsteps: []", 3, "second document"),
        ("```\nsteps: []\n```\n```\nsteps: []\n```", 4, "second fenced block"),
        ("steps: []\ngoal: !!python/object/apply:os.getcwd []", 2, "tag"),
        ("steps: []\ngoal: *.csv", 2, "quotes"),
        ("steps: &a [*a]", 1, "not refer to a complete &anchor"),
        ("steps: []\ngoal: {{x}}", 2, "A key must be text"),
        ("goal: a\nsteps: []\ngoal: b", 3, "twice, first on line 1"),
        ('{"steps": [],\n "steps": []}', 2, "twice"),
        ("text\n\n```\nsteps: []\ngaol: x\n```", 5, "Did you mean 'goal'?"),
        ('{"steps": [\n{"id": 1, "wait": 1}]}', 2, "id must be text"),
        ("- id: a", 1, "this is a list"),
        ("# nothing", None, "empty"),
        ("goal: 发货\nsteps: []".encode("gbk"), None, "Save it as UTF-8"),
    ],
)
def test_an_unreadable_file_gets_its_line_and_cause(
    tmp_path: Path, content: str | bytes, line: int | None, words: str
) -> None:
    with pytest.raises(InvalidPlan, match=r"plan\.yaml has a problem") as raised:
        load(tmp_path, content)
    assert raised.value.problems[0].line == line
    assert words in raised.value.problems[0].message


def test_a_missing_file_is_named(tmp_path: Path) -> None:
    with pytest.raises(BadInput, match=r"Cannot read .*absent\.yaml"):
        Plan.load(tmp_path / "absent.yaml")


def test_a_loaded_plan_remembers_its_lines(tmp_path: Path) -> None:
    plan = load(tmp_path, "steps:\n  - id: a\n\n    tool: nope\n")
    assert [one.line for one in tools.check(plan).problems] == [4]
    assert plan == Plan.model_validate({"steps": [{"id": "a", "tool": "nope"}]})


@pytest.mark.parametrize(
    "typed", ["no", "on", "2026-01-02", "12:30", "1.10", "007", "True", "0x1F", "1e3", "1_000", ".nan", "+44"]
)
def test_an_unquoted_scalar_reaches_a_text_argument_as_typed(tmp_path: Path, typed: str) -> None:
    args = f"{{text: {typed}, maybe: {typed}, texts: [{typed}], line: {{sku: {typed}, count: 010}}}}"
    loaded = load(tmp_path, f"steps:\n- {{id: a, description: {typed}, tool: take, args: {args}}}")
    for plan in (loaded, unpack(json.loads(json.dumps(pack(loaded))))):
        step = tools.check(plan).accepted().steps[0]
        assert step.args == {
            "text": typed,
            "maybe": typed,
            "texts": [typed],
            "line": {"sku": typed, "count": 10},
        }
        assert step.description == typed


@pytest.mark.parametrize(
    ("step", "key", "value"),
    [
        (
            "tool: take, args: {ratio: 1.10, either: 7, flag: true}",
            "args",
            {"ratio": 1.1, "either": 7, "flag": True},
        ),
        ("tool: take, args: {either: 1.10, speed: 1.10}", "args", {"either": "1.10", "speed": "1.10"}),
        ("tool: take, args: {text: 'v${item}'}, for_each: [1.10, 007]", "for_each", ["1.10", "007"]),
        (
            "tool: take, args: {text: '${item.v}'}, for_each: [{v: 1.10, n: 1}]",
            "for_each",
            [{"v": "1.10", "n": 1}],
        ),
        ("tool: take, args: {text: '${item}', count: '${item}'}, for_each: [1]", "for_each", [1]),
        ("tool: secret, fallback: {value: 1.10}", "fallback", {"value": "1.10"}),
        ("ask: 42, returns: {type: string, enum: [1.10]}", "returns", {"type": "string", "enum": ["1.10"]}),
        ("tool: take, args: {text: !!str 1, free: {1: a}}", "args", {"text": "1", "free": {"1": "a"}}),
    ],
)
def test_the_place_decides_whether_an_unquoted_scalar_is_text(step: str, key: str, value: Any) -> None:
    assert with_order(f"id: 007, {step}").accepted().document()["steps"][1][key] == value


def test_a_number_in_a_json_file_is_not_text() -> None:
    assert codes(checked('{"steps": [{"id": "a", "tool": "find", "args": {"id": 1.10}}]}')) == ["WRONG_TYPE"]


def test_merged_keys_give_way_to_a_steps_own() -> None:
    plan = checked("steps:\n- &a {id: a, tool: find, args: {id: 007}}\n- {id: b, <<: *a}").accepted()
    assert [(step.id, step.args) for step in plan.steps] == [("a", {"id": "007"}), ("b", {"id": "007"})]


def test_packs_are_equal_for_the_same_plan_and_only_for_that(tmp_path: Path) -> None:
    packed = pack(load(tmp_path, TEXT))
    assert pack(load(tmp_path, f"# a comment\n\n{TEXT}")) == pack(unpack(packed)) == packed
    assert pack(load(tmp_path, TEXT.replace("1.10", "1.1"))) != packed
