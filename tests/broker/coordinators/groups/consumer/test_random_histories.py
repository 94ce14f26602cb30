"""Seeded histories of one group: members of both protocols come and go, answers get lost, topics
change, and the log refuses writes, is compacted and is loaded again."""

import itertools
from random import Random

import pytest

from client.consumer.assignment import read_assignment
from protocol.errors import Code
from tests.harness.groups.consumers import Consumers, partitions
from tests.harness.groups.requests import subscription

TOPICS = ("t0", "t1", "t2")
RETRIABLE = (Code.COORDINATOR_NOT_AVAILABLE,)

group = Consumers()


class Consumer:
    """It takes on what it is given at once, and is slow to give anything up."""

    def __init__(self, world, member_id, instance_id):
        self.world, self.id, self.instance_id = world, member_id, instance_id
        self.epoch, self.owned, self.told, self.sends_all = 0, set(), set(), True
        self.subscribe()

    def subscribe(self):
        random = self.world.random
        self.names = random.sample(TOPICS, random.randint(0, 3))
        self.pattern = random.choice(["", "", "t[01]"])
        self.assignor = random.choice([None, None, "range"])
        self.topics = {*self.names, *(TOPICS[:2] if self.pattern else ())}
        self.sends_all = True

    def act(self, is_lost):
        if self.world.is_calm or self.world.random.random() < 0.5:
            self.owned &= self.told
        fields = {"instance_id": self.instance_id}
        if self.sends_all:
            fields |= {"rebalance_timeout_ms": 60_000, "server_assignor": self.assignor}
            fields |= {"subscribed_topic_names": self.names, "subscribed_topic_regex": self.pattern}
        answer = self.world.bench.call(group.beat(self.id, self.epoch, self.owned, **fields))
        self.sends_all = is_lost or bool(answer.error_code)
        if is_lost or answer.error_code in RETRIABLE:
            return
        if answer.error_code:
            self.epoch, self.owned, self.told = 0, set(), set()
            return
        self.epoch = answer.member_epoch
        if answer.assignment:
            self.told = partitions(answer.assignment)
            self.owned |= self.told

    def leave(self):
        epoch = -2 if self.instance_id else -1
        self.world.bench.call(group.beat(self.id, epoch, instance_id=self.instance_id))


class ClassicConsumer:
    """An eager one. As a leader it assigns nothing, which is enough to be safe."""

    def __init__(self, world):
        self.world, self.id, self.instance_id = world, "", None
        self.generation, self.owned, self.answer, self.next = -1, set(), None, self.join
        self.topics = set(world.random.sample(TOPICS, 2))

    def subscribe(self):
        self.owned, self.next = set(), self.join

    def act(self, is_lost):
        if not self.answer or self.answer.done:
            self.next()

    def join(self):
        request = group.join(self.id, protocols={"range": subscription(*sorted(self.topics))})
        self.answer, self.next = self.world.bench.send(request), self.sync

    def sync(self):
        joined = self.answer.response
        self.id = "" if joined.error_code == Code.UNKNOWN_MEMBER_ID else joined.member_id
        self.generation, self.next = joined.generation_id, self.join
        if not joined.error_code:
            self.answer = self.world.bench.send(group.sync(self.id, self.generation))
            self.next = self.take
            self.ids = dict(self.world.ids)

    def take(self):
        synced = self.answer.response
        self.next = self.join if synced.error_code else self.heartbeat
        names = read_assignment(synced.assignment)
        self.owned = {(self.ids[name], index) for name, index in names if name in self.ids}

    def heartbeat(self):
        if self.world.bench.call(group.heartbeat(self.id, self.generation)).error_code:
            self.subscribe()

    def leave(self):
        self.world.bench.call(group.leave(self.id))


class World:
    def __init__(self, bench, seed):
        self.bench, self.random = bench, Random(seed)
        self.numbers = itertools.count(1)
        self.clients, self.ids, self.counts = [], {}, {}
        self.is_calm = False
        self.has_classic = seed % 2
        for topic in TOPICS:
            self.change_topic(topic)

    def change_topic(self, topic):
        if topic in self.ids and self.random.random() < 0.3:
            self.bench.drop_topic(topic)
            del self.ids[topic], self.counts[topic]
            return
        self.ids.setdefault(topic, next(self.numbers).to_bytes(16))
        self.counts[topic] = self.counts.get(topic, 0) + self.random.randint(1, 4)
        self.bench.make_topic(topic, self.ids[topic], self.counts[topic])

    def add(self):
        instance_id = self.random.choice([None, None, "i", "j"])
        if self.has_classic and self.random.random() < 0.4:
            self.clients.append(ClassicConsumer(self))
        elif not instance_id or all(one.instance_id != instance_id for one in self.clients):
            self.clients.append(Consumer(self, f"m{next(self.numbers)}", instance_id))

    def step(self):
        random, bench = self.random, self.bench
        client = random.choice(self.clients) if self.clients else None
        bench.partition.refusal = Code.NOT_ENOUGH_REPLICAS if random.random() < 0.05 else 0
        roll = random.random()
        if not client or roll < 0.05:
            self.add()
        elif roll < 0.09:
            self.clients.remove(client)
            if random.random() < 0.7:
                client.leave()
        elif roll < 0.11:
            client.subscribe()
        elif roll < 0.13:
            self.change_topic(random.choice(TOPICS))
        elif roll < 0.25:
            bench.time.advance(random.choice([0, 0, 1000, 4000]))
        elif roll < 0.26:
            self.reload()
        else:
            client.act(is_lost=random.random() < 0.1)

    def durable_state(self):
        if live := self.bench.coordinator.consumer_group("g"):
            members = {m.id: (m.metadata, m.target, m.current) for m in live.members.values()}
            epochs = live.epoch, live.target_epoch, live.topics_hash
            return epochs, members, live.owners, live.matches, set(live.static)
        return None

    def reload(self):
        before = self.durable_state()
        self.bench.partition.refusal = Code.NONE
        if self.random.random() < 0.5:
            self.bench.compact()
        self.bench.reload()
        assert self.durable_state() == before

    def check_single_owners(self):
        """One that has been removed, and has yet to hear of it, is fenced and does not count."""
        if live := self.bench.coordinator.consumer_group("g"):
            owned = [p for one in self.clients if one.id in live.members for p in one.owned]
            assert len(owned) == len(set(owned))
            held = [p for member in live.members.values() for p in member.current.partitions()]
            assert sorted(held) == sorted(live.owners)

    def settle(self):
        self.is_calm, self.bench.partition.refusal = True, Code.NONE
        self.clients.append(Consumer(self, "last", None))
        for _ in range(40):
            for client in self.clients:
                client.act(is_lost=False)
                self.check_single_owners()
            self.bench.time.advance(2500)


MORE_SEEDS = [pytest.param(seed, marks=pytest.mark.soak) for seed in range(24, 400)]


@pytest.mark.parametrize("seed", [*range(24), *MORE_SEEDS])
def test_no_partition_has_two_owners_and_in_the_end_each_has_one(new_bench, monkeypatch, seed):
    # With small slices, a plan is under way while other things happen.
    monkeypatch.setattr(
        "broker.coordinators.groups.consumer.target_assignment.SLICE", 30 if seed % 3 else 3000
    )
    world = World(new_bench(), seed)
    for _ in range(500):
        world.step()
        world.check_single_owners()
    world.settle()
    assert world.bench.call(group.inspect()).groups[0].group_state == "Stable"
    wanted = {topic for client in world.clients for topic in client.topics} & set(world.ids)
    everything = [(world.ids[t], index) for t in wanted for index in range(world.counts[t])]
    assert sorted(p for c in world.clients for p in c.owned) == sorted(everything)
    names = {topic_id: name for name, topic_id in world.ids.items()}
    assert all(names[topic_id] in c.topics for c in world.clients for topic_id, _ in c.owned)
    world.reload()
