"""Works out a lost cluster's znodes from what its brokers' directories hold. It does no I/O.

The newest copy of the metadata is the base. It may be a second or so older than the logs, so a
topic, partition or replica that only the logs show is added. No partition gets a leader here. The
replicas that were last in sync become its `last_known` ones, so the controller waits until they
are running and then elects the longest log.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from controller.metadata.bootstrap import PRODUCER_ID_MARGIN, settings_of_unknown
from controller.metadata.cluster import NO_EPOCH, NO_LEADER, PartitionState, TopicState
from controller.recovery.copy import LeaderAndIsr, MetadataCopy
from controller.recovery.survey import DirectorySurvey, FoundLog
from controller.store import znodes
from controller.store.operations import Znode
from controller.store.removals import removals_in
from protocol.names import INTERNAL_TOPICS, parse_uuid, uuid_text
from protocol.wire import NO_UUID

# Epochs are raised by this much, since clients, and brokers whose directories were not given, may
# have seen somewhat later ones.
EPOCH_MARGIN = 1000
_SERIAL_MARGIN = 1_000_000  # so that no broker finds the store older than its own copy
_GENERATED_IDS = range(1001, 2001)  # the first ones under the default reserved.broker.max.id
_NO_ID = uuid_text(NO_UUID)  # such a log takes its topic's id when its broker starts
_NEVER_LED = LeaderAndIsr(NO_EPOCH, NO_EPOCH, NO_LEADER, [])


class RecoveryPlan:
    """The cluster that a recovery will write: its `topics`, and `remarks` for the operator."""

    def __init__(self, surveys: Sequence[DirectorySurvey]) -> None:
        self.remarks: list[str] = []
        self._surveys = surveys
        self._given = {survey.broker_id for survey in surveys}
        self._copies = sorted((s.copy for s in surveys if s.copy), key=lambda copy: copy.taken)
        self.has_copy = bool(self._copies)
        self._nodes = _nodes_of(self._copies[-1]) if self._copies else {}
        self._copied = _topics_in(self._nodes)
        self._unknown: dict[str, None] = {}  # the topics that no copy lists
        self.topics = [self._topic(name, held) for name, held in sorted(self._held().items())]
        if unset := [name for name in self._unknown if name not in INTERNAL_TOPICS]:
            self.remarks.append(
                "No copy of the metadata has the settings of these topics, so they delete nothing "
                "until you set their retention.ms, retention.bytes or cleanup.policy: "
                + ", ".join(unset)
            )

    @property
    def replica_holders(self) -> set[int]:
        """The brokers that have a replica of some partition."""
        return {r for topic in self.topics for state in topic.partitions for r in state.replicas}

    def nodes(self) -> dict[str, bytes]:
        """Return by path the data of every znode that has any, apart from the cluster's id."""
        topic_settings = f"{znodes.TOPIC_CONFIGS}/"
        rebuilt = (f"{znodes.TOPICS}/", topic_settings, f"{znodes.ADMITTED}/")
        nodes = {p: node.data for p, node in self._nodes.items() if not p.startswith(rebuilt)}
        for topic in self.topics:
            nodes[znodes.topic_path(topic.name)] = znodes.dump_topic(topic)
            copied = self._nodes.get(path := topic_settings + topic.name)
            if copied and copied.data and topic.name not in self._unknown:
                nodes[path] = copied.data
            else:
                nodes[path] = znodes.dump_config(settings_of_unknown(topic.name))
            for name, state in topic.named_partitions():
                nodes[znodes.state_path(name)] = znodes.dump_state(state)
        epoch = max((copy.taken[0] for copy in self._copies), default=0)
        nodes[znodes.CONTROLLER_EPOCH] = b"%d" % (epoch + EPOCH_MARGIN)
        given_out = znodes.next_producer_id(self._nodes.get(znodes.PRODUCER_IDS))
        highest = max(given_out, *(survey.highest_producer_id for survey in self._surveys))
        last_id = highest + PRODUCER_ID_MARGIN
        nodes[znodes.PRODUCER_IDS] = znodes.dump_producer_ids(min(self._given), 0, last_id)
        return nodes | self._broker_nodes()

    def generated_broker_ids(self) -> int:
        """Return how many ids count as given out, so that a new broker does not get an old one."""
        if self._copies:
            return max(copy.generated_broker_ids for copy in self._copies)
        return max(
            (_GENERATED_IDS.index(i) + 1 for i in self._given if i in _GENERATED_IDS), default=0
        )

    def _broker_nodes(self) -> dict[str, bytes]:
        """Return the znodes by which every broker is known, but none is trusted to have its data.

        A broker that holds replicas but was left out gets no serial number. If it comes back with
        its old directories it is refused, since it may hold records that the others lack.

        A surveyed broker's znode also has the number that was found, so that a broker which has run
        on the old store since then refuses this one.
        """
        holders = self.replica_holders
        known = {int(name) for name, _ in _under(self._nodes, znodes.ADMITTED)} | self._given
        serial = max((copy.serial for copy in self._copies), default=0) + _SERIAL_MARGIN
        nodes = {f"{znodes.ADMITTED}/{i}": znodes.dump(epoch=0) for i in sorted(known | holders)}
        for broker_id in sorted(known - holders - self._given):
            nodes[f"{znodes.COPIES}/{broker_id}"] = znodes.dump(serial=serial)
        for survey in self._surveys:
            found = survey.copy.serial if survey.copy else 0
            nodes[f"{znodes.COPIES}/{survey.broker_id}"] = znodes.dump(serial=serial, found=found)
        return nodes

    def _held(self) -> dict[str, list[tuple[int, FoundLog]]]:
        """Return each topic's logs with their brokers, but not those that were to be deleted."""
        living = {topic.id for topic in self._copied.values()}
        removals = removals_in(self._nodes)
        # A deleted topic's removal stays in the store until every broker has deleted its logs.
        deleted = {uuid_text(topic_id) for topic_id in removals.keys() - living}
        # As on a running broker, a removal also takes a log of that name that has no id.
        to_remove = {
            (removal.topic, id_text, broker_id, index)
            for topic_id, removal in removals.items()
            for id_text in (uuid_text(topic_id), _NO_ID)
            for broker_id, indexes in removal.partitions.items()
            for index in indexes
        }
        held: dict[str, list[tuple[int, FoundLog]]] = {name: [] for name in self._copied}
        for survey in self._surveys:
            for found in survey.logs:
                replica = found.topic, found.topic_id, survey.broker_id, found.partition
                if found.topic_id not in deleted and replica not in to_remove:
                    held.setdefault(found.topic, []).append((survey.broker_id, found))
        return held

    def _topic(self, name: str, held: Sequence[tuple[int, FoundLog]]) -> TopicState:
        """Work out one topic from the copy, and from the logs that brokers hold under its name."""
        copied = self._copied.get(name)
        ids = Counter(found.topic_id for _, found in held if found.topic_id != _NO_ID)
        if not copied or (ids and uuid_text(copied.id) not in ids):
            chosen = parse_uuid(ids.most_common(1)[0][0]) if ids else _id_from_name(name)
            copied = TopicState(name, chosen, [])
            self._unknown[name] = None
        topic_id = uuid_text(copied.id)
        if ids.keys() - {topic_id}:
            self.remarks.append(
                f"The directories hold several topics called {name}. The one with the id "
                f"{topic_id} is kept, and the brokers will rename the others' folders to *-stray."
            )
        epochs: defaultdict[int, dict[int, int]] = defaultdict(dict)  # by partition and broker
        for broker_id, found in held:
            if found.topic_id in (topic_id, _NO_ID):
                epochs[found.partition][broker_id] = found.latest_epoch
        any_holders = tuple(next(iter(epochs.values()), ()))
        partitions = []
        for index in range(max(len(copied.partitions), max(epochs, default=-1) + 1)):
            if index < len(copied.partitions):
                assigned = copied.partitions[index]
            else:
                assigned = PartitionState(tuple(epochs[index]) or any_holders)
            seen = (copy.leaders.get(topic_id, {}).get(index, _NEVER_LED) for copy in self._copies)
            last = max(seen, default=_NEVER_LED)
            partitions.append(_state(assigned, last, epochs[index], self._given))
        if unheld := [index for index in range(len(partitions)) if not epochs[index]]:
            self.remarks.append(
                f"No directory holds {len(unheld)} partition(s) of {name}, such as {unheld[0]}."
            )
        return copied._replace(partitions=partitions)


def _state(
    assigned: PartitionState, last: LeaderAndIsr, epochs: Mapping[int, int], given: Collection[int]
) -> PartitionState:
    """Return a partition's state without a leader, with the replicas to wait for as last known.

    `epochs` is the latest leader epoch in each broker's log, and `given` are the surveyed brokers.
    """
    replicas = (*assigned.replicas, *(r for r in epochs if r not in assigned.replicas))
    in_sync = replicas if last.leader == NO_LEADER else last.isr
    # A replica may have joined the ISR after the copy was made, or have left it but be eligible.
    followed = max((epochs[r] for r in in_sync if r in epochs), default=None)
    current = [r for r, epoch in epochs.items() if epoch >= last.leader_epoch or epoch == followed]
    return assigned._replace(
        replicas=replicas,
        leader_epoch=max(last.leader_epoch, *epochs.values(), 0) + EPOCH_MARGIN,
        last_known=tuple(r for r in replicas if r in given and (r in in_sync or r in current)),
    )


def _id_from_name(name: str) -> bytes:
    """Return an id for a topic that has none anywhere. Its text does not start with '-'."""
    return b"\0" + hashlib.sha256(name.encode()).digest()[:15]


def _nodes_of(copy: MetadataCopy) -> dict[str, Znode]:
    return {p: Znode(t.encode(errors="surrogateescape"), 0, 0, 0) for p, t in copy.nodes.items()}


def _under(nodes: Mapping[str, Znode], parent: str) -> Iterator[tuple[str, Znode]]:
    prefix = f"{parent}/"
    return ((p.removeprefix(prefix), node) for p, node in nodes.items() if p.startswith(prefix))


def _topics_in(nodes: Mapping[str, Znode]) -> dict[str, TopicState]:
    return {name: znodes.load_topic(name, node) for name, node in _under(nodes, znodes.TOPICS)}
