"""One read, and one write that waits for approval and can be undone. Replace them with your own."""

from pathlib import Path

from sagaplan import Approval, Context, Toolbox

tools = Toolbox("notes")

NOTES = Path(__file__).parent / "data"


@tools.read
def list_notes() -> list[str]:
    """List the notes, in alphabetical order."""
    return sorted(note.read_text("utf-8") for note in NOTES.glob("*.txt"))


@tools.write(idempotent=True, approval=Approval())
def add_note(ctx: Context, text: str) -> None:
    """Keep a new note."""
    NOTES.mkdir(exist_ok=True)
    # Every attempt of one call has the same key, so a retry cannot add the note twice.
    (NOTES / f"{ctx.idempotency_key}.txt").write_text(text, "utf-8")


@add_note.compensate
def remove_note(ctx: Context) -> None:
    (NOTES / f"{ctx.idempotency_key}.txt").unlink(missing_ok=True)
