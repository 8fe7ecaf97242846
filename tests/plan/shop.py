"""Tools to check plans against. None is ever called."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from sagaplan import Approval, Retry, Toolbox
from sagaplan.plan.check import Report, check_parsed
from sagaplan.plan.loader import from_text
from sagaplan.plan.model import Plan

tools = Toolbox("shop")


class Line(BaseModel):
    sku: str
    count: int


class Card(BaseModel):
    kind: Literal["card"]
    last4: str


class Invoice(BaseModel):
    kind: Literal["invoice"]
    days: int


class Order(BaseModel):
    id: str
    cents: int
    paid: bool
    status: Literal["open", "shipped"]
    note: str | None
    lines: list[Line]
    stock: dict[str, Line]
    payment: Card | Invoice
    place: tuple[str, float]
    parent: "Order | None"


class Receipt(BaseModel):
    receipt: str


@tools.read(timeout=5, retry=Retry(attempts=2, delay=1))
def find(id: str) -> Order:
    """Look an order up."""


@tools.read(timeout=10, retry=1)
def archive(id: str) -> Receipt:
    """Look in the archive."""


@tools.read(fallback="archive")
def cached(id: str) -> Order: ...


@tools.read
def anything() -> Any: ...


@tools.read(approval=True)
def secret() -> str: ...


@tools.read(roles=["finance"])
def ledger() -> int: ...


@tools.read
def take(
    text: str = "",
    count: Annotated[int, Field(ge=0)] = 0,
    ratio: float = 0,
    flag: bool = False,
    maybe: str | None = None,
    either: int | str = 0,
    texts: list[str] | None = None,
    counts: Annotated[list[int], Field(max_length=2)] | None = None,
    lines: list[Line] | None = None,
    line: Line | None = None,
    totals: dict[str, int] | None = None,
    payment: Card | Invoice | None = None,
    speed: Literal["slow", "fast", "1.10"] = "slow",
    free: Any = None,
) -> None: ...


@tools.write(
    timeout=10, retry=1, requires=[["find", "cached"]], approval=Approval(roles=["finance"], quorum=2)
)
def charge(cents: int) -> Receipt:
    """Charge the saved card."""


@charge.compensate
def refund(result: Receipt | None) -> None: ...


@tools.write(timeout=10, retry=1)
def reserve(sku: str) -> Receipt: ...


@reserve.compensate
def release(result: Receipt | None) -> None: ...


@tools.write(timeout=10, retry=1)
def email(to: str) -> None: ...


EVERYTHING = """\
version: 1
goal: Ship an order
inputs:
  order: {type: string, default: 007}
  rush: {type: boolean}
max_parallel: 4
timeout: 1h
steps:
  - id: order
    tool: find
    args: {id: "${inputs.order}"}
    retry: 1
    fallback: {tool: cached}
  - id: hold
    tool: reserve
    for_each: ${order.lines}
    when: ${item.count} > 0
    args: {sku: "${item.sku}"}
  - id: pick
    task: Which line of ${order.id} is fragile?
    tools: [find]
    returns: {type: string, enum: "${order.lines[*].sku}"}
  - id: sure
    ask: Ship ${pick}?
    returns: {type: boolean}
    roles: [packer]
  - id: pay
    tool: charge
    assert: ["${sure}", '${order.status} in ["open"]']
    args: {cents: "${order.cents}"}
    after: hold
  - {id: settle, wait: 2s, after: [pay]}
  - id: verify
    tool: find
    args: {id: 1.10}
    after: [settle]
    until: ${verify.paid} == true
    every: 1s
    within: 30s
  - id: tell
    tool: email
    args: {to: "${verify.note ?? order.id ?? null}"}
result: {receipts: "${hold[*].receipt}", literal: "$${x}", rush: "${inputs.rush}"}
"""

NESTED = """\
steps:
  - id: pages
    tool: find
    args: {id: "${previous.parent.id ?? 'first'}"}
    repeat_while: ${previous.parent != null}
    max_rounds: 20
  - id: lines
    value: ${[line for page in pages for line in page.lines]}
  - id: each
    for_each: ${lines}
    as: line
    on_item_failure: skip
    max_failures: 3
    max_parallel: 5
    lock: sku:${line.sku}
    keep: true
    steps:
      - {id: hold, tool: reserve, args: {sku: "${line.sku}"}}
      - {id: tell, tool: take, args: {text: "${callback_url('packed')}", count: "${item.count}"}, after: hold}
      - {id: packed, receive: The line is packed, after: tell, returns: {type: boolean}, timeout: 3d}
    result: ${hold}
    fallback:
      steps: [{id: spare, tool: reserve, args: {sku: spare}}]
      result: ${spare}
result: {held: "${each[*].receipt}", left_out: "${failures(each)}"}
"""

MORE = [
    NESTED,
    '{"steps": [{"id": "a", "tool": "take", "args": {"line": {"sku": "x", "count": 1}, "counts": [1]}}]}',
    "```yaml\nsteps:\n- &a {id: a, tool: anything, fallback: {value: [1]}}\n- {<<: *a, id: b}\n```\n",
    "steps:\n- {id: a, tool: take, for_each: [{v: 1.10}, {v: x}], args: {text: '${item.v}', speed: fast}}\n",
    "steps:\n- {id: a, tool: take, args: {payment: {kind: card, last4: 0042}, totals: {a: 1}, either: 7}}\n",
    """\
inputs:
  tree:
    $defs: {node: {type: object, properties: {kids: {type: array, items: {$ref: "#/$defs/node"}}}}}
    anyOf: [{$ref: "#/$defs/node"}, {type: array, prefixItems: [{const: 1}, {enum: [a, b]}]}]
    default: {kids: [{kids: []}]}
steps:
- {id: a, tool: take, args: {free: "${inputs.tree.kids[0].kids[*]}", count: "${inputs.tree[0]}"}}
""",
]


def checked(text: str, **options: Any) -> Report:
    return check_parsed(from_text(Plan, text), tools.specs(), **options)


def with_order(*steps: str, **options: Any) -> Report:
    """Check steps, each in YAML's flow style without its braces, after a step `o` that finds an order."""
    lines = [f"- {{{step}}}" for step in ("id: o, tool: find, args: {id: x}", *steps)]
    return checked("\n".join(["steps:", *lines]), **options)


def codes(report: Report) -> list[str]:
    return [problem.code for problem in report.problems]
