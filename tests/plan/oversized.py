"""Plan files past each limit, with the words that must name it. The tests and a benchmark share them."""

from collections.abc import Callable


def _bomb(form: str) -> str:
    levels = (f"k{n}: &k{n} {form.replace('X', ', '.join([f'*k{n - 1}'] * 9))}" for n in range(1, 30))
    return "\n".join(["steps: []", "k0: &k0 {a: lol}", *levels])


OVERSIZED: dict[str, tuple[Callable[[], str], str]] = {
    "alias bomb": (lambda: _bomb("[X]"), "1 MiB"),
    "merge bomb": (lambda: _bomb("{<<: [X]}"), "1 MiB"),
    "large file": (lambda: "steps: []\ngoal: " + "x" * (2 << 20), "1 MiB"),
    "steps": (
        lambda: "steps:\n" + "".join(f"- {{id: s{n}, wait: 1}}\n" for n in range(30_000)),
        "1,000 steps",
    ),
    "calls": (lambda: "steps:\n- {id: a, wait: 1, for_each: [" + "1," * 400_000 + "]}", "10,000 calls"),
    "nested YAML": (lambda: "result: " + "[" * 500_000, "limit of 50"),
    "nested JSON": (lambda: '{"a":' * 100_000 + "1" + "}" * 100_000, "limit of 50"),
    "nested aliases": (
        lambda: "result:\n- &k0 1\n" + "".join(f"- &k{n} [*k{n - 1}]\n" for n in range(1, 200)),
        "limit of 50",
    ),
}
