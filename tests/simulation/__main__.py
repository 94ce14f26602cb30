"""`python -m tests.simulation SEED` replays a seed with its log. `SEED COUNT` hunts from it."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulation.run import run_seed


def hunt(seeds):
    counts, failures = Counter(), 0
    for seed in seeds:
        try:
            counts.update(run_seed(seed).counts)
        except Exception as error:
            failures += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {error!r} in {place.name}", flush=True)
    print(f"{failures} of {len(seeds)} seeds failed. The others had {dict(counts.most_common())}")
    return bool(failures)


parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("seed", type=int)
parser.add_argument("count", type=int, nargs="?")
arguments = parser.parse_args()
if arguments.count is None:
    print(run_seed(arguments.seed, print))
else:
    sys.exit(hunt(range(arguments.seed, arguments.seed + arguments.count)))
