"""Moves that grant, revoke and list the ACLs of the user who takes part."""

from tests.harness.differential import build


class Permissions:
    def __init__(self, walker):
        self._walker = walker
        self.moves = self.grant, self.grant, self.grant, self.revoke, self.describe
        for _ in range(walker.pick(0, 4, 12)):
            self.grant()

    def _resource(self):
        """A type, a name and a pattern type."""
        w = self._walker
        kind, names = w.pick((2, w.topics), (2, w.topics), (3, w.groups), (5, w.transactions))
        own = w.pick((kind, names[0], 3), (kind, w.pair.prefix, 4), (kind, "*", 3))
        return w.mostly(own, (4, "kafka-cluster", 3))

    def grant(self):
        w = self._walker
        kind, name, pattern = self._resource()
        wanted = build.acl(
            kind,
            name,
            w.pick(3, 4, *range(2, 13)),
            pattern=pattern,
            permission=w.mostly(3, 2),
            principal=w.mostly("User:alice", "User:*", "User:bob"),
            host=w.mostly("*", "127.0.0.1", "192.0.2.1"),
        )
        w.send(build.grant(wanted), since=1)

    def _filter(self):
        w = self._walker
        kind, name, pattern = self._resource()
        return {
            "resource": w.mostly(kind, 1),
            "name": w.mostly(name, None),
            "pattern": w.pick(pattern, 1, 2),
            "operation": w.pick(1, 3, 4),
        }

    def revoke(self):
        self._walker.send(build.revoke(self._filter()), since=1)

    def describe(self):
        self._walker.send(build.describe_acls(**self._filter()), since=1)

    def review(self):
        self._walker.pair.call(build.describe_acls())
