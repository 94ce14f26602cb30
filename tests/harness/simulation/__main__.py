"""`python -m tests.harness.simulation SEED` replays a seed. `SEED COUNT` runs many from it."""

import sys

from common.arguments import StrictParser
from tests.harness.simulation.hunt import Hunt
from tests.harness.simulation.run import run_seed

parser = StrictParser(prog="python -m tests.harness.simulation", description=__doc__)
parser.add_argument("seed", type=int)
parser.add_argument("count", type=int, nargs="?")
arguments = parser.parse_args()
if arguments.count is None:
    print(run_seed(arguments.seed, print))
else:
    print(hunt := Hunt().run(range(arguments.seed, arguments.seed + arguments.count)))
    sys.exit(bool(hunt.failures))
