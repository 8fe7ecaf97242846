"""A register of machines and parts, in which every change is previewed, confirmed and checked again."""

import re
from contextlib import suppress
from typing import Annotated, Literal

from plant import changes, database, equipment, uses
from pydantic import BaseModel, Field
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import IntegrityError

from sagaplan import Approval, Client, Context, Toolbox, ToolError

tools = Toolbox("equipment")

Kind = Literal["machine", "part"]
Status = Literal["active", "stopped", "scrapped"]


class Record(BaseModel):
    kind: Kind
    name: str
    hall: str
    status: Status


class Found(Record):
    code: str
    procedures: list[str]


class Change(BaseModel):
    code: str
    old: Record
    new: Record


@tools.read(timeout=10)
def find_equipment(
    codes: str | None = None, name: str | None = None, hall: str | None = None, kind: Kind | None = None
) -> list[Found]:
    """Find machines (设备) and parts (零件), with the procedures (工序) that use them.

    Give codes as text, such as "EQ-0001, PT-0002". Or else filter what is not scrapped by a word of its
    name, its hall (车间) and its kind.
    """
    with database().connect() as db:
        if codes is not None:
            wanted = re.findall(r"[A-Z]+-\d+", codes.upper()) or [codes]
        else:
            query = select(equipment.c.code).where(equipment.c.status != "scrapped")
            if name:
                query = query.where(equipment.c.name.icontains(name, autoescape=True))
            if hall:
                query = query.where(func.lower(equipment.c.hall) == func.lower(hall))
            if kind:
                query = query.where(equipment.c.kind == kind)
            wanted = list(db.scalars(query))
        return [
            Found(code=code, procedures=procedures_using(db, code), **dict(read(db, code)))
            for code in sorted(set(wanted))
        ]


@tools.read(timeout=30)
async def recall_equipment(ctx: Context) -> str:
    """Give the code of the one machine or part that the run which this one follows was about."""
    async with await Client.connect() as client:
        earlier = (await client.run(ctx.run_id).status()).follows
        if earlier is None:
            raise ToolError("There is no earlier run. Give a code, or add --follows RUN.", "UNCLEAR")
        steps = (await client.run(earlier).status()).steps
    about = (find_equipment.name, change_equipment.name)
    rows = [row for step in steps if step.tool in about for row in step.result or ()]
    # The result of a for_each is a list of lists, and each of its items is a step too.
    codes = sorted({str(row["code"]) for row in rows if isinstance(row, dict)})
    if len(codes) != 1:
        named = ", ".join(codes) or "no equipment"
        raise ToolError(f"The run {earlier} was about {named}. Give the code that you mean.", "UNCLEAR")
    return codes[0]


@tools.write(timeout=30, idempotent=True, approval=Approval(roles=["requester"], expires="10m"))
def change_equipment(
    ctx: Context,
    codes: Annotated[list[str], Field(max_length=200)],
    status: Status | None = None,
    hall: Annotated[str, Field(min_length=1, max_length=40)] | None = None,
) -> list[Change]:
    """Start (启用), stop (停用), scrap (报废) or move machines and parts: all of them, or none.

    Whatever a procedure uses cannot be stopped or scrapped.
    """
    confirmed: list[Change] = ctx.prepared
    register(ctx.idempotency_key)
    # The key moves in the same transaction as the records, so a repeat knows what has happened.
    with database().begin() as db:
        if advance(db, ctx.idempotency_key, "open", "made"):
            for change in confirmed:
                replace(db, change.code, change.old, change.new)
        elif db.scalar(select(changes.c.state).where(changes.c.key == ctx.idempotency_key)) == "undone":
            raise ToolError("This change has been undone, and will not be made again.", "UNDONE")
    return confirmed


@change_equipment.prepare
def preview(ctx: Context) -> list[Change]:
    wanted = {field: ctx.args[field] for field in ("status", "hall") if ctx.args[field] is not None}
    found = []
    with database().connect() as db:
        # Without this table nothing could be made or undone, so fail before anyone is asked.
        db.execute(changes.select().limit(0))
        # In order of code, so that two batches lock their rows in the same order.
        for code in sorted(set(ctx.args["codes"])):
            old = read(db, code)
            if (new := old.model_copy(update=wanted)) == old:
                continue
            if old.status == "scrapped":
                raise ToolError(f"{code} is scrapped, and cannot be changed.", "SCRAPPED")
            refuse_if_used(db, code, old, new)
            found.append(Change(code=code, old=old, new=new))
    if not found:
        named = ", ".join(ctx.args["codes"])
        why = f"that is already true of {named}" if named else "no equipment was found"
        raise ToolError(f"There is nothing to change: {why}.", "NO_CHANGE")
    return found


@change_equipment.compensate
def change_back(ctx: Context) -> None:
    register(ctx.idempotency_key)
    with database().begin() as db:
        # Closing an open key bars an attempt that timed out and has yet to reach the database.
        advance(db, ctx.idempotency_key, "open", "undone")
        if advance(db, ctx.idempotency_key, "made", "undone"):
            for change in ctx.prepared:
                replace(db, change.code, change.new, change.old)


def register(key: str) -> None:
    with suppress(IntegrityError), database().begin() as db:
        db.execute(changes.insert().values(key=key, state="open"))


def advance(db: Connection, key: str, state: str, to: str) -> bool:
    update = changes.update().where(changes.c.key == key, changes.c.state == state).values(state=to)
    return db.execute(update).rowcount == 1


def replace(db: Connection, code: str, old: Record, new: Record) -> None:
    """Raising rolls the whole batch back, which is why these may be ToolErrors: nothing has happened."""
    if (now := read(db, code, lock=True)) != old:
        differences = ", ".join(
            f"{field} is now {value!r}" for field, value in now if value != dict(old)[field]
        )
        raise ToolError(
            f"Someone has changed {code} meanwhile: its {differences}. Look at it again.", "CONFLICT"
        )
    refuse_if_used(db, code, old, new)
    db.execute(equipment.update().where(equipment.c.code == code).values(dict(new)))


def refuse_if_used(db: Connection, code: str, old: Record, new: Record) -> None:
    if new.status not in ("active", old.status) and (procedures := procedures_using(db, code)):
        raise ToolError(
            f"{code} cannot be {new.status} while these procedures use it: {'; '.join(procedures)}. "
            "Give them other equipment first.",
            "IN_USE",
        )


def read(db: Connection, code: str, *, lock: bool = False) -> Record:
    query = select(equipment).where(equipment.c.code == code)
    if (row := db.execute(query.with_for_update() if lock else query).first()) is None:
        raise ToolError(f"No machine or part has the code {code!r}.", "NOT_FOUND")
    return Record.model_validate(row, from_attributes=True)


def procedures_using(db: Connection, code: str) -> list[str]:
    return sorted(db.scalars(select(uses.c.procedure).where(uses.c.code == code)))
