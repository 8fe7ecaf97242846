from markdown_it import MarkdownIt

from sagaplan.examples.research.tools import Comparison, Evidence, Passage, write_report

COMPARE = 'sagaplan run "Compare Alder and Birch on noise" --json'


def test_the_readme_gathers_each_subjects_own_passages(reader):
    project = reader.init("research")
    reader.follow(project / "README.md")

    report = (project / "report.md").read_text()
    rows = [line.strip("| ").split(" | ") for line in report.splitlines() if "library/" in line]
    for name, column in zip(("alder", "birch", "cedar"), zip(*rows, strict=True), strict=True):
        assert {cell.rpartition(" ")[2] for cell in column} == {f"[library/{name}.md#{n}]" for n in (2, 4)}
    assert "only gathers" in report


def test_the_users_documents_are_read_and_a_subject_that_they_lack_is_named(reader):
    project = reader.init("research")
    reader.write("../mine/oak.txt", "The Oak makes no noise, even in Aldershot.")
    reader.write("sagaplan.toml", (project / "sagaplan.toml").read_text().replace("library", "../mine"))

    run = reader.run('sagaplan run "Compare Oak with Alder on noise" --json').json

    assert run["result"]["nothing_found_on"] == ["Alder"]


def test_a_models_comparison_is_reported_only_if_it_cites_what_was_found(reader, model):
    reader.init("research")
    model.add({"text": "Birch is quieter.", "citations": ["library/birch.md#2"]})
    model.otherwise = {"text": "Alder is silent.", "citations": ["library/invented.md#1"]}

    supported, invented = (reader.run(COMPARE).json["result"]["summary"] for _ in range(2))

    assert "42 dB" in model.prompt(0) and "Cedar" not in model.prompt(0)
    assert supported == "A model's comparison: Birch is quieter. [library/birch.md#2]"
    assert invented.startswith("No model compared")


def test_a_free_goal_is_planned_and_answered_from_the_library(reader, model):
    reader.init("research")
    answer = {"answer": "The Birch.", "citations": ["library/birch.md#3"]}
    search = {"id": "cold", "tool": "search_knowledge", "args": {"query": "cold weather"}}
    model.add({"steps": [search]}, {"action": "respond", **answer})

    assert reader.run('sagaplan run "Which pump suits a hard winter?" --json').json["result"] == answer


def test_documents_and_models_cannot_put_markup_in_the_report():
    text = "a | b <img src=x> ![c](d) **e** \\"
    evidence = [Evidence(subject="Oak", passages=[Passage(id="oak_1_.md#1", text=text)])]

    report = write_report(text, evidence, Comparison(text=text, citations=["oak_1_.md#1"]))

    page = MarkdownIt().enable("table").render(report.file.read().decode())
    assert page.count("a | b &lt;img src=x&gt; ![c](d) **e** \\") == 3


def test_a_comparison_that_cites_no_passage_is_left_out():
    evidence = [Evidence(subject="Oak", passages=[Passage(id="oak.md#1", text="Quiet.")])]
    for citations in ([], ["Oak"], ["oak.md#1", "oak.md#2"]):
        report = write_report("noise", evidence, Comparison(text="Loud.", citations=citations))
        assert b"Loud" not in report.file.read()
