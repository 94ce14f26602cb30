"""Seeded random sequences.

Every value comes from a small pool, so requests meet. A walk remembers what klamm has answered
and mostly behaves, which takes it into deep states; now and then it gets one field wrong.
It stays clear of the kept differences after which the two brokers would hold different data.
"""

import random

from tests.harness.differential.opening import make_topic
from tests.harness.differential.walks.groups import Groups
from tests.harness.differential.walks.logs import Logs
from tests.harness.differential.walks.permissions import Permissions
from tests.harness.differential.walks.topics import Topics
from tests.harness.differential.walks.transactions import Transactions
from tests.harness.differential.walks.walker import Walker

STEPS = 200


def walk(pair, seed):
    """Goes on until the first difference. On secured brokers a user with some ACLs takes part."""
    walker = Walker(pair, random.Random(seed))
    themes = [Logs(walker), Groups(walker), Transactions(walker), Topics(walker)]
    if walker.is_secured:
        themes.append(Permissions(walker))
    weights = [walker.pick(1, 1, 8) for _ in themes]
    for stem in ("a", "b"):
        make_topic(pair, stem, 2)
    while len(pair.steps) < STEPS and not pair.differences:
        [theme] = walker.random.choices(themes, weights)
        walker.pick(*theme.moves)()
    for theme in themes:
        if not pair.differences:
            theme.review()
