"""Replays walks against new brokers: `python -m tests.harness.differential 7 8 [--secured]`."""

import tempfile
from pathlib import Path

from common.arguments import StrictParser
from tests.harness.differential.opening import brokers
from tests.harness.differential.pair import Pair
from tests.harness.differential.walks import walk


def main():
    parser = StrictParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--secured", action="store_true", help="with logins and ACLs")
    parser.add_argument("--quiet", action="store_true", help="show only the differences")
    options = parser.parse_args()
    differ = False
    with tempfile.TemporaryDirectory() as work, brokers(Path(work), options.secured) as places:
        for seed in options.seeds:
            with Pair(*places) as pair:
                walk(pair, seed)
            for step, answer in () if options.quiet else pair.answered:
                print(f"{step}\n    klamm: {answer!r:.1500}")
            print(f"Seed {seed}: {len(pair.steps)} requests, {len(pair.differences)} differences")
            for difference in pair.differences:
                print(difference)
                differ = True
    return int(differ)


raise SystemExit(main())
