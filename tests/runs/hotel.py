"""Tools whose every write has a receipt of its own, so that a stale value shows."""

from collections import Counter

from sagaplan import Context, ToolError


class Hotel:
    """Each tool takes a `name`. The sets say what goes wrong for a name, until it is taken out."""

    def __init__(self, tools):
        self.effects = []
        self.down = set()
        """The call fails, with no effect."""
        self.dropped = set()
        """The write's connection drops before its effect, so its outcome is unknown."""
        self.stuck = set()
        """The compensation fails."""
        self.attempts, self.keys, self._receipts = Counter(), {}, Counter()

        @tools.read
        async def look(name: str, using: object = None) -> object:
            self._begin(name)
            return name if using is None else using

        @tools.write
        async def book(ctx: Context, name: str, using: object = None) -> str:
            return self._write("book", ctx, name, using)

        @book.compensate(retry=1)
        async def unbook(ctx: Context, result: str | None) -> None:
            if ctx.args["name"] in self.stuck:
                raise ToolError("The desk is closed.")
            self.effects.append(f"unbook {result}")

        @tools.write(approval=False)
        async def mail(ctx: Context, name: str, using: object = None) -> str:
            return self._write("mail", ctx, name, using)

    def _begin(self, name):
        self.attempts[name] += 1
        if name in self.down:
            raise ToolError(f"{name} is down.")

    def _write(self, tool, ctx, name, using):
        self.keys[name] = ctx.idempotency_key
        self._begin(name)
        if name in self.dropped:
            raise ConnectionResetError("The line dropped.")
        self._receipts[name] += 1
        receipt = f"{name}#{self._receipts[name]}"
        self.effects.append(f"{tool} {receipt}" + ("" if using is None else f" using {using}"))
        return receipt

    def mend(self):
        """End every fault, and forget the effects so far."""
        for one in (self.down, self.dropped, self.stuck, self.effects):
            one.clear()


def call(tool, name, using=None, **more):
    """A step that has its `name` as its id, unless `id` is given."""
    args = {"name": name} | ({} if using is None else {"using": using})
    return {"id": name, "tool": tool, "args": args, **more}
