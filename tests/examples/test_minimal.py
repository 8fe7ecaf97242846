def notes(project):
    return sorted(note.read_text() for note in project.glob("data/*"))


def test_the_readme_keeps_one_note(reader):
    project = reader.init("minimal")
    reader.follow(project / "README.md")
    assert notes(project) == ["water the plants"]


def test_a_models_plan_waits_at_the_gate_and_a_rejection_undoes_the_note_before_it(reader, model):
    project = reader.init("minimal")
    eggs = {"id": "eggs", "tool": "add_note", "args": {"text": "eggs"}}
    model.add(
        {"steps": [eggs, {"id": "milk", "tool": "add_note", "args": {"text": "milk"}, "after": ["eggs"]}]}
    )

    reader.run('sagaplan run "Note eggs, then milk" --id shop', exits=3)
    assert notes(project) == []
    reader.run("sagaplan approve shop eggs")
    reader.run("sagaplan resume shop", exits=3)
    assert notes(project) == ["eggs"]
    reader.run("sagaplan reject shop milk")
    reader.run("sagaplan resume shop", exits=1)
    assert notes(project) == []
