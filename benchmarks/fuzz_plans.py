"""Coverage-guided fuzzing of the plan loader, the check, and the reference and condition parsers.

Needs `pip install atheris`. Run from the checkout: python -m benchmarks.fuzz_plans -max_total_time=600
Other options are libFuzzer's. A crashing input is saved in the working directory.
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sagaplan"]):
    from sagaplan.errors import BadInput
    from sagaplan.plan import yaml  # noqa: F401 (loaded late otherwise, and so not instrumented)
    from sagaplan.plan.text import decode
    from tests.plan.promises import hold_parsers, hold_plan_text
    from tests.plan.shop import EVERYTHING, MORE, tools

SPECS = tools.specs()
WORDS = (
    "${ } $${ ?? [*] [0] inputs item steps: id: tool: args: when: until: assert: after: for_each: fallback: "
    "value: task: ask: wait: returns: retry: &a *a <<: --- ``` null true 1.10 == >= in $ref # anyOf allOf "
    "oneOf enum const type properties items prefixItems required default \\ud800 !!str"
)


def one_input(data: bytes) -> None:
    try:
        text = decode(data, "plan.yaml")
    except BadInput:
        return
    hold_parsers(text)
    hold_plan_text(text, SPECS)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        corpus, words = Path(folder, "corpus"), Path(folder, "words")
        corpus.mkdir()
        for index, seed in enumerate([EVERYTHING, *MORE, '${a.b[0]["c"][*] ?? d ?? 1} in [1, "x"]']):
            (corpus / str(index)).write_text(seed, encoding="utf-8")
        words.write_text("\n".join(map(json.dumps, WORDS.split())))
        options = [f"-dict={words}", "-max_len=4096", "-timeout=20", "-print_final_stats=1"]
        atheris.Setup([sys.argv[0], *options, *sys.argv[1:], str(corpus)], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
