import json
from datetime import datetime, timedelta

import pytest

from sagaplan import ToolError
from sagaplan.examples.incident import tools as incident

FAULTS = {"11:59:21": "ts-basic-service", "12:44:36": "ts-food-service", "13:06:49": "ts-travel-service"}


@pytest.fixture
def staged(tmp_path, monkeypatch):
    monkeypatch.setattr(incident, "HERE", tmp_path)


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


def test_one_reader_names_the_pods_into_which_faults_were_injected(shared_data, reader):
    reader.init("incident")
    reader.env["INCIDENT_METRICS"] = str(shared_data / "nezha-metrics")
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
