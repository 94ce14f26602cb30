"""Moves that make, change, describe and delete topics."""

from protocol.messages.metadata import DescribeClusterRequest, MetadataRequest
from tests.harness.differential import build
from tests.harness.differential.build import TOPIC
from tests.harness.differential.ids import (
    NO_SUCH_TOPIC,
)
from tests.harness.differential.opening import topic_ids

_SETTINGS = (
    ("retention.ms", "-1"),
    ("retention.ms", "soon"),
    ("retention.bytes", "99999999"),
    ("leader.replication.throttled.replicas", "0:1"),
    ("leader.replication.throttled.replicas", "*"),
    ("unknown", "1"),
)


class Topics:
    def __init__(self, walker):
        self._walker = walker
        self.moves = (
            *(self.create, self.describe, self.configure, self.administer) * 3,
            self.grow,
            self.delete,
        )

    def create(self):
        w = self._walker
        settings = w.pick({}, {"cleanup.policy": "compact"}, dict([w.pick(*_SETTINGS)]))
        name = w.mostly(w.pick(*w.topics), "a/b")
        wanted = build.new_topic(name, w.mostly(2, 0, -1, 1), w.mostly(1, 0, -1, 2), settings)
        w.send(build.create_topics(wanted, validate_only=w.mostly(False, True)))

    def describe(self):
        w = self._walker
        operations = {"include_topic_authorized_operations": w.pick(True, False)}
        if w.pick(True, False, False):
            ids = w.pair.ids.known("topic")
            w.send(build.describe(w.pick(*ids, NO_SUCH_TOPIC), **operations), since=12)
        else:
            w.send(build.describe(w.topic(), w.topic(), **operations), since=4)

    def configure(self):
        w = self._walker
        topic, (name, value), dry = w.topic(), w.pick(*_SETTINGS), w.mostly(False, True)
        edit = name, w.pick(0, 0, 1, 2, 3), w.mostly(value, None)
        w.send(build.edit_settings(TOPIC, topic, edit, validate_only=dry))
        w.send(build.settings(TOPIC, topic, [name], include_synonyms=w.pick(True, False)))

    def administer(self):
        w = self._walker
        places = w.mostly(w.places(), None)
        replicas = w.pick(None, [], [7], [1, 1])
        request = w.pick(
            build.elect(places, w.pick(0, 1)),
            build.reassign(*((*place, replicas) for place in places or ())),
            build.reassignments(places),
            build.move(w.pick(w.pair.klamm.place.data, "/nowhere"), *places or ()),
            build.find(w.group(), kind=w.pick(0, 1)),
            build.replace_settings(TOPIC, w.topic(), w.pick(*_SETTINGS), validate_only=True),
            DescribeClusterRequest(include_cluster_authorized_operations=True),
            MetadataRequest(),
        )
        w.send(request)

    def grow(self):
        w = self._walker
        w.send(build.grow((w.topic(), w.pick(2, 3)), validate_only=w.mostly(False, True)))

    def delete(self):
        w = self._walker
        if w.pick(True, False):
            w.send(build.delete_topics(w.pick(*w.topics, "a/b")))
        else:
            topic_id = topic_ids(w.pair).get(w.pick(*w.topics), NO_SUCH_TOPIC)
            w.send(build.delete_topics(topic_id), since=6)

    def review(self):
        self._walker.pair.call(MetadataRequest())
