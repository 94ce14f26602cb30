"""The clients of a run. They write what they do and see into a history."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count

from client.cluster import check, is_passing
from client.consumer import Consumer, list_offset
from client.group import GroupConsumer
from client.producer import Producer
from protocol.errors import Code, KafkaError
from protocol.messages import leadership, topics
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition
from tests.simulation.history import Commit, End, History, Poll, Send, Share
from tests.simulation.transactions import Transactor

PLAIN, COMPACTED, SCRATCH, LEDGER = "plain", "compacted", "scratch", "ledger"
PARTITIONS = {PLAIN: 2, COMPACTED: 1, SCRATCH: 1}
LASTING = [TopicPartition(t, i) for t in (PLAIN, COMPACTED) for i in range(PARTITIONS[t])]
TRANSACTED = [TopicPartition(LEDGER, index) for index in range(2)]
PATIENCE_MS = 60_000


async def to_controller(cluster, request):
    await cluster.refresh()
    return await cluster.call(cluster.controller_id, request)


async def create_topic(cluster, name, assignments, settings=None):
    topic = topics.NewTopic(
        name=name,
        num_partitions=-1,
        replication_factor=-1,
        assignments=[
            topics.NewAssignment(partition_index=index, broker_ids=replicas)
            for index, replicas in enumerate(assignments)
        ],
        configs=[topics.NewConfig(name=k, value=v) for k, v in (settings or {}).items()],
    )
    request = topics.CreateTopicsRequest(topics=[topic], timeout_ms=1000)
    check((await to_controller(cluster, request)).topics[0].error_code)


async def reassign(cluster, name, replicas):
    move = leadership.ReassignPartition(partition_index=name.partition, replicas=replicas)
    moves = [leadership.ReassignTopic(name=name.topic, partitions=[move])]
    request = leadership.AlterPartitionReassignmentsRequest(timeout_ms=1000, topics=moves)
    await to_controller(cluster, request)


async def read_all(cluster, name, read_committed=False):
    """Up to the high watermark, so a transaction that hangs makes it time out."""
    end = await cluster.persist(partial(list_offset, cluster, name, LATEST), PATIENCE_MS)
    consumer, records = Consumer(cluster, read_committed=read_committed), []
    consumer.assign({name: EARLIEST})
    async with asyncio.timeout(PATIENCE_MS / 1000):
        while end.offset and consumer.positions[name] < end.offset:
            records += (await consumer.poll(1000)).get(name, ())
    consumer.close()
    return records


class Workload:
    def __init__(self, world, may_abandon_moves, transacts):
        self.history = History(compacted={COMPACTED}, created={SCRATCH: 0})
        self._world = world
        self._loop = world.loop
        self._may_abandon_moves = may_abandon_moves
        self._transacts = transacts
        self._random = world.random("workload")
        self._admin = world.client("admin")
        self._writing = self._reading = True
        self._writers = []
        self._readers = []
        self._members = {}

    async def start(self):
        for topic in PARTITIONS:
            await self._admin.persist(partial(self._create, topic), PATIENCE_MS)
        writers = [self._produce(f"producer{n}", [PLAIN, PLAIN, COMPACTED]) for n in (1, 2)]
        writers += [self._produce("producer3", [SCRATCH]), self._administer(), self._probe()]
        readers = [self._tail(), self._consume("member1"), self._consume("member2")]
        if self._transacts:
            await create_topic(self._admin, LEDGER, [self._placement() for _ in TRANSACTED])
            # Writers that share an id keep fencing each other.
            ids = ["one", self._random.choice(["one", "two", "two"])]
            writers += [self._transact(f"transactor{n}", id_) for n, id_ in enumerate(ids)]
            readers.append(self._tail_committed())
        self._writers = [self._world.spawn(work) for work in writers]
        self._readers = [self._world.spawn(work) for work in readers]

    async def stop_writing(self):
        self._writing = False
        await asyncio.gather(*self._writers)

    async def finish(self):
        """On a healthy cluster: every partition takes a write, and the group reads to the end."""
        history, cluster = self.history, self._world.client("auditor")
        producer = Producer(cluster, delivery_timeout_ms=PATIENCE_MS)
        for name in LASTING:
            await (await self._send("auditor", producer, name, b"last", b"last"))
        for name in [name for _, name in self._world.states if name.topic in PARTITIONS]:
            history.final[name] = await read_all(cluster, name)
        for name in TRANSACTED if self._transacts else ():
            records = await read_all(cluster, name, read_committed=True)
            history.final_committed += [record.value for record in records]
        await self._world.until(self._group_lag, PATIENCE_MS / 1000)
        self._reading = False
        await asyncio.gather(*self._readers)
        outsider = GroupConsumer(cluster, "group", [])
        history.final_commits = await cluster.persist(
            partial(outsider.committed, LASTING), PATIENCE_MS
        )

    def _group_lag(self):
        owned = sorted(item for m in self._members.values() for item in m.positions.items())
        ends = [(n, self.history.final[n][-1].offset + 1) for n in LASTING if n.topic == PLAIN]
        return owned != ends and f"the group is at {owned}, not {ends}"

    def _placement(self):
        return self._random.sample(list(self._world.brokers), 3)

    async def _create(self, topic):
        settings = {"segment.bytes": self._random.choice(["1000", "4000", "1000000"])}
        if topic == COMPACTED:
            settings = {
                "cleanup.policy": "compact",
                "segment.bytes": "1000",
                "min.cleanable.dirty.ratio": "0.1",
            }
        elif topic == SCRATCH:  # so that followers fall behind the start of the leader's log
            settings = {"segment.bytes": "400", "retention.bytes": "200"}
        began = self._loop.now
        assignments = [self._placement() for _ in range(PARTITIONS[topic])]
        await create_topic(self._admin, topic, assignments, settings)
        if topic == SCRATCH:
            self.history.created[topic] = began

    async def _send(self, who, producer, name, key, value):
        headers = ((b"n", b"%d" % len(self.history.sends)),)
        timestamp = 1_700_000_000_000 + int(self._loop.now * 1000)
        send = Send(who, name, (timestamp, key, value, headers), self._loop.now, failed=True)
        self.history.sends.append(send)

        def settled(future):
            if not (error := future.exception()):
                send.offset, send.ended = future.result(), self._loop.now
                self._world.counts["acknowledged"] += 1
            elif not is_passing(error) and name.topic != SCRATCH:
                self._loop.fail(AssertionError(f"refused write: {name}: {error!r}"))

        future = await producer.send(
            name.topic,
            value,
            key,
            partition=name.partition,
            headers=headers,
            timestamp_ms=timestamp,
        )
        send.failed = False
        future.add_done_callback(settled)
        return future

    async def _produce(self, who, targets):
        random = self._world.random(f"{who} records")
        producer = Producer(self._world.client(who), batch_bytes=500, delivery_timeout_ms=8000)
        numbers = count()
        while self._writing:
            for _ in range(random.choice([1, 1, 2, 5])):
                topic = random.choice(targets)
                name = TopicPartition(topic, random.randrange(PARTITIONS[topic]))
                value = f"{who} {next(numbers)}".encode()
                if topic == COMPACTED and random.random() < 0.2:
                    value = None
                with suppress(OSError, KafkaError):
                    await self._send(who, producer, name, b"%d" % random.randrange(8), value)
            await asyncio.sleep(random.random() * (0.4 if len(targets) > 1 else 1.5))
        await producer.close()

    async def _transact(self, who, transactional_id):
        transactor = Transactor(self._world, self.history, who, transactional_id, TRANSACTED)
        while self._writing:
            await transactor.step()

    async def _tail_committed(self):
        consumer = Consumer(self._world.client("teller"), reset=None, read_committed=True)
        consumer.assign(dict.fromkeys(TRANSACTED, 0))
        while self._reading:
            for records in (await consumer.poll(1000)).values():
                self.history.committed_reads += [(self._loop.now, r.value) for r in records]

    async def _tail(self):
        consumer = Consumer(self._world.client("tail"), reset=None)
        consumer.assign(dict.fromkeys(LASTING, 0))
        while self._reading:
            for name, records in (await consumer.poll(1000)).items():
                self.history.polls.append(Poll("tail", name, records))
            await asyncio.sleep(self._random.random() * 0.3)

    async def _consume(self, who):
        cluster, history = self._world.client(who), self.history
        while self._reading:
            member = self._members[who] = GroupConsumer(
                cluster, "group", [PLAIN], session_timeout_ms=4000, rebalance_timeout_ms=5000
            )
            positions = None
            while self._reading and not (self._writing and self._random.random() < 0.03):
                polled = await member.poll(1000)
                if member.positions is not positions:  # each assignment has its own
                    positions, run = member.positions, (who, len(history.shares))
                    history.shares.append(Share(member.generation, member.member_id, (*positions,)))
                history.polls += [Poll(run, name, records) for name, records in polled.items()]
                if polled:
                    await self._commit(member)
                await asyncio.sleep(self._random.random())
            await member.close()

    async def _commit(self, member):
        commits = [Commit(n, at, self._loop.now) for n, at in member.positions.items() if at >= 0]
        self.history.commits += commits
        with suppress(OSError, KafkaError):
            await member.commit(timeout_ms=0)
            self._world.counts["commits"] += 1
            for commit in commits:
                commit.ended = self._loop.now

    async def _probe(self):
        cluster = self._world.client("probe")
        while self._writing:
            name, began = self._random.choice(LASTING), self._loop.now
            try:
                end = await list_offset(cluster, name, LATEST)
                answer = End(name, end.leader_epoch, end.offset, began, self._loop.now)
                self.history.ends.append(answer)
                response = await cluster.call_any(InitProducerIdRequest(transaction_timeout_ms=1))
                check(response.error_code)
                self.history.producer_ids.append(response.producer_id)
                await asyncio.sleep(self._random.random())
            except (OSError, KafkaError):
                await cluster.recover()

    async def _administer(self):
        while self._writing:
            await asyncio.sleep(self._random.random() * 4)
            with suppress(OSError, KafkaError):
                await self._random.choice([self._move, self._move, self._recreate, self._elect])()

    async def _move(self):
        (_, name), state = self._random.choice(list(self._world.states.items()))
        if self._may_abandon_moves:
            await reassign(self._admin, name, self._random.choice([None, self._placement()]))
        if self._may_abandon_moves or not (state.adding or state.removing):
            await reassign(self._admin, name, self._placement())
            self._world.counts["moves"] += 1

    async def _recreate(self):
        wanted = [topics.DeleteTopic(name=SCRATCH)]
        request = topics.DeleteTopicsRequest(
            topics=wanted, timeout_ms=self._random.choice([0, 999])
        )
        response = await to_controller(self._admin, request)
        if response.responses[0].error_code in (Code.NONE, Code.UNKNOWN_TOPIC_OR_PARTITION):
            await self._create(SCRATCH)
            self._world.counts["recreations"] += 1

    async def _elect(self):
        await to_controller(self._admin, leadership.ElectLeadersRequest(timeout_ms=1000))
