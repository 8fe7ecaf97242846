import json
import os
import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from sagaplan import ToolError
from sagaplan.examples.incident import tools as incident
from tests.support.public_data import public_data

FAULTS = {"11:59:21": "ts-basic-service", "12:44:36": "ts-food-service", "13:06:49": "ts-travel-service"}


@pytest.fixture
def staged(tmp_path, monkeypatch):
    monkeypatch.setattr(incident, "HERE", tmp_path)


@pytest.mark.slow
def test_the_readme_undoes_the_revert_that_does_not_help_and_keeps_the_one_that_does(reader):
    project = reader.init("incident")
    reader.follow(project / "README.md")

    changes = map(json.loads, (project / "data/checkout/changes.jsonl").read_text().splitlines())
    assert [change["new"] for change in changes if change["key"] == "db.pool_size"] == [8, 40, 8, 40]


def test_a_models_diagnosis_is_given_only_if_it_cites_what_the_run_saw(reader, model):
    reader.init("incident")
    cited = ["change-1", "service.log:3", "runbooks/connection-pool.md#1"]
    diagnosis = {"finding": "cause", "explanation": "The pool is too small.", "citations": cited}
    model.add(diagnosis)
    model.otherwise = diagnosis | {"citations": ["change-9"]}

    supported, invented = (reader.run('sagaplan run "Why is checkout slow?" --json').json for _ in range(2))

    assert supported["result"]["diagnosis"] == diagnosis
    assert invented["result"]["diagnosis"]["finding"] == "correlation"


def test_a_free_goal_is_planned_and_answered(reader, model):
    reader.init("incident")
    answer = {"answer": "No: the errors began before it.", "citations": ["logs", "change-2"]}
    tools = {"logs": "search_logs", "changes": "list_changes"}
    steps = [{"id": name, "tool": tool, "args": {"service": "checkout"}} for name, tool in tools.items()]
    model.add({"steps": steps}, {"action": "respond", **answer})

    assert reader.run('sagaplan run "Did the cache change cause errors?" --json').json["result"] == answer


def test_one_reader_names_the_pods_into_which_faults_were_injected(reader):
    reader.init("incident")
    reader.env["INCIDENT_METRICS"] = str(public_data("nezha-metrics"))
    starts = [f"2023-01-30 {time}" for time in FAULTS]
    args = {"metric": "CpuUsageRate(%)", "start": "${item}"}
    step = {"id": "peaks", "tool": "rank_pods", "for_each": starts, "args": args}
    reader.write("plan.json", json.dumps({"steps": [step], "result": "${peaks[*][0].pod}"}))

    pods = reader.run("sagaplan run --plan plan.json --json").json["result"]

    assert [pod.rsplit("-", 2)[0] for pod in pods] == list(FAULTS.values())


def test_logs_are_counted_by_message_and_by_hour(staged):
    logs = incident.search_logs("checkout")
    assert (logs.count, logs.busiest_hour) == (15, "2025-03-04 10:00")
    assert [(one.text, one.count) for one in logs.top] == [
        ("order N: pool exhausted", 12),
        ("order N: card declined", 3),
    ]


@pytest.fixture
def search(tmp_path, monkeypatch):
    def search(*lines):
        (log := tmp_path / "my.log").write_text("\n".join(lines))
        os.utime(log, (0, datetime(2026, 1, 2, tzinfo=UTC).timestamp()))
        monkeypatch.setenv("INCIDENT_LOG", str(log))
        return incident.search_logs("checkout")

    return search


@pytest.mark.parametrize(
    ("form", "error", "info"),
    [
        ("2025-03-04T11:05:00+01:00 LEVEL no pool", "ERROR", "INFO"),
        ("2025-03-04 10:05:00,000 - shop.db - LEVEL - no pool", "CRITICAL", "INFO"),
        ("2025-03-04 05:05:00.000 -0500 [main] LEVEL no pool", "ERROR", "WARN"),
        ("[2025-03-04 10:05:00] shop.LEVEL: no pool", "ERROR", "DEBUG"),
        ("2025-03-04 11:05:00 CET LEVEL no pool", "ERROR", "INFO"),
        ("2025-03-04 11:05:00 +0100 CST LEVEL no pool", "ERROR", "INFO"),
        ("2025-03-04 06:05:00 PM UTC+8 LEVEL no pool", "ERROR", "INFO"),
        ("2025-03-04 12:05:00 am -10:00 LEVEL no pool", "ERROR", "INFO"),
        ("Mar  4 15:35:00 GMT+0530 LEVEL no pool", "ERROR", "INFO"),
        ('{"time": "2025-03-04 02:05:00 PST", "level": "LEVEL", "msg": "no pool"}', "error", "info"),
        ("2025-03-04 10:05:00 POST LEVEL no pool", "ERROR", "INFO"),
        ("LEVEL 2025-03-04 10:05:00 no pool", "ERROR", "INFO"),
        ("2025/03/04 10:05:00 [LEVEL] no pool", "error", "notice"),
        ("[Tue Mar 04 10:05:00.000 2025] [core:LEVEL] no pool", "error", "info"),
        ("Mar  4 10:05:00 web-1 shop[71]: LEVEL: no pool", "error", "info"),
        ("<LEVEL>1 2025-03-04T10:05:00Z no pool", "11", "14"),
        ("LEVEL0304 10:05:00.000000       1 no pool", "E", "I"),
        (
            '{"time": "2025-03-04T10:05:00Z", "level": "LEVEL", "msg": "no pool", "error": null}',
            "error",
            "info",
        ),
        ('{"time": 1741082700000, "level": LEVEL, "msg": "no pool"}', "50", "30"),
        (
            '{"log": "10:05:00.000 LEVEL no pool\\n", "time": "2025-03-04T10:05:00.000000000Z"}',
            "ERROR",
            "INFO",
        ),
        ('ts=2025-03-04T10:05:00Z level=LEVEL msg="no pool" errors=0', "error", "info"),
        ('10.0.0.1 - - [04/Mar/2025:12:05:00 +0200] "no pool?a=b HTTP/1.1" LEVEL 12', "503", "200"),
    ],
)
def test_the_common_log_formats_read_the_same(search, form, error, info):
    logs = search(form.replace("LEVEL", info), form.replace("LEVEL", error))

    at = datetime(2025, 3, 4, 10, 5, tzinfo=UTC)
    assert logs.top == [incident.Message(id="my.log:2", text="no pool", count=1, since=at)]
    assert (logs.busiest_hour, logs.unread) == ("2025-03-04 10:00", None)


def test_lines_that_differ_only_in_their_ids_are_one_message(search):
    bits = random.Random(1).getrandbits
    logs = search(
        *(
            f"2025-03-04 10:05:00 ERROR [{bits(128):032x},{bits(32):08x}] SpanID: {bits(64):016x} order "
            f"{uuid.UUID(int=bits(128))} of u{n}@example.com from 10.0.{n}.7: {words} after {n / 7} ms"
            for n, words in enumerate(["no pool", "no pool", "bad face"] * 300)
        )
    )

    assert [(one.text, one.count) for one in logs.top] == [
        (f"[N,N] SpanID: N order N of EMAIL from N: {words} after N ms", count)
        for words, count in (("no pool", 600), ("bad face", 300))
    ]


def test_a_line_that_cannot_be_read_is_named_and_a_stack_trace_is_not_one(search):
    trace = ["Traceback (most recent call last):", '  File "shop.py", line 3', "ValueError: no pool", ""]

    logs = search(
        "2025-03-04 10:05:00 ERROR failed", *trace, "04/03/25 ERROR odd", "2025-13-04 10:05:00 ERROR x"
    )

    assert logs.count == 1
    assert "line 6 is in no known format: '04/03/25 ERROR odd'. Lines that were not read: 2." in logs.unread
    with pytest.raises(ToolError, match="line 1 is in no known format"):
        search("ERROR", '{"cut": ')
    with pytest.raises(ToolError, match="line 1 is in no known format"):
        search("2025-03-04 10:05:00 CST ERROR in Chicago or in Shanghai")


def test_a_sample_that_is_no_plain_number_is_named_and_never_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("INCIDENT_METRICS", str(tmp_path))
    (tmp_path / "pods.csv").write_text("Pods\npodname;TimeStamp;cpu\na;1;3\nb;1;9,5\n", "utf-16")

    with pytest.raises(ToolError, match="line 4: the cpu '9,5' is not a plain number"):
        incident.rank_pods("cpu", datetime(1970, 1, 1))


def test_timing_blames_no_change_that_came_after_the_errors_or_long_before(staged):
    logs, (later, cut) = incident.search_logs("checkout"), incident.list_changes("checkout")
    old = cut.model_copy(update={"at": cut.at - timedelta(days=1)})

    assert incident.correlate(logs, [later, cut]).citations == ["change-1", "service.log:3"]
    assert incident.correlate(logs, [later, old]).finding == "not enough evidence"
    assert (
        incident.correlate(incident.search_logs("checkout", "panic"), [cut]).finding == "not enough evidence"
    )


def test_missed_samples_are_passed_over_and_a_wrong_question_says_what_is_wrong(tmp_path, monkeypatch):
    start = datetime(1970, 1, 1)
    monkeypatch.setenv("INCIDENT_METRICS", str(tmp_path))
    with pytest.raises(ToolError, match="No CSV file"):
        incident.rank_pods("cpu", start)
    (tmp_path / "pods.csv").write_text("PodName,TimeStamp,cpu\na,1,NaN\na,2,3\nb,1,\nb,2\nb,3,4\nc,181,9\n")

    assert [(peak.pod, peak.value) for peak in incident.rank_pods("cpu", start)] == [("b", 4), ("a", 3)]
    with pytest.raises(ToolError, match="The columns are: PodName, TimeStamp, cpu"):
        incident.rank_pods("CPU", start)
    with pytest.raises(ToolError, match="Try another time"):
        incident.rank_pods("cpu", datetime(2000, 1, 1))
