"""Play many lineages: python -m tests.lineages COUNT [--first SEED] [--nested] [--parts released]"""

import argparse
import gc
import importlib
import json
import sys
from collections import Counter

from tests.lineages import nested_play
from tests.lineages import play as flat_play
from tests.lineages.world import Broken

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--nested", action="store_true", help="with blocks, loops, callbacks and locks")
parser.add_argument("--parts", choices=["today", "released"], default="today")
options = parser.parse_args()
parts = importlib.import_module(f"tests.lineages.{options.parts}")
play = nested_play.play if options.nested else flat_play.play
gc.freeze()
gc.set_threshold(50_000)

seen, broken = Counter(), {}
for seed in range(options.first, options.first + options.count):
    try:
        seen += play(parts, seed)
    except Broken as error:
        broken.setdefault(error.args[0], []).append(seed)
    except Exception as error:
        broken.setdefault(f"no crash: {error!r:.100}", []).append(seed)
print(json.dumps({"seen": dict(sorted(seen.items())), "seeds that break a promise": broken}))
sys.exit(bool(broken))
