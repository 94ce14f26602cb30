"""What the themes of a walk share: its random choices, its names, and the way to send."""

from protocol import apis
from protocol.messages.groups.group_admin import (
    DescribeGroupsRequest,
)
from tests.harness.differential import build
from tests.harness.differential.opening import make_topic
from tests.harness.differential.pair import ADMIN, ALICE


class Walker:
    def __init__(self, pair, source):
        self.pair = pair
        self.random = source
        self.is_secured = bool(pair.klamm.place.login_address)
        self.topics = [pair.name(stem) for stem in "abc"]
        self.anchor = make_topic(pair, "anchor")
        self.groups = [pair.name(stem) for stem in "gh"]
        self.transactions = [pair.name(stem) for stem in "xy"]

    def pick(self, *pool):
        return self.random.choice(pool)

    def mostly(self, usual, *odd):
        return self.pick(*odd) if self.random.random() < 0.12 else usual

    def topic(self):
        a, b, c = self.topics
        return self.mostly(self.pick(a, a, b), c, c, "a/b", "")

    def place(self):
        return self.topic(), self.mostly(self.pick(0, 0, 1), 2, 9, -1)

    def places(self):
        return list(dict.fromkeys(self.place() for _ in range(self.pick(1, 1, 2, 3))))

    def group(self):
        """Never one that does not exist, since a refused request would leave Kafka with it."""
        group = self.mostly(*self.groups)
        if self.pair.peek(DescribeGroupsRequest(groups=[group])).groups[0].group_state == "Dead":
            self.pair.call(build.commit(group, (self.anchor, 0, 0)))
        return group

    def send(self, request, since=0, until=None, user=None):
        version = self.pick(*build.versions(apis.of(type(request)), since, until))
        anyone = self.pick(ADMIN, ADMIN, ALICE) if self.is_secured else ADMIN
        return self.pair.call(request, version, user or anyone)
