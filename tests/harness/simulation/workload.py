"""The clients of a run. They write what they do and see into a history.

An idempotent producer always writes the plain topic. Each seed adds a few of the `KINDS`.
"""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count

from client.consumer.consumer import Consumer
from client.consumer.group_consumer import GroupConsumer
from client.consumer.offsets import list_offset
from client.network.errors import check
from client.producer.producer import Producer
from protocol.errors import Code, KafkaError
from protocol.messages.admin import leadership, log_admin, topics
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.names import TopicPartition
from tests.harness.simulation import clients, sharing, transactions
from tests.harness.simulation.history import Commit, End, History, Poll, Share

KINDS = ["tail", "probe", "compaction", "deletion", "moves", "group", "transactions", "transform"]
PLAIN, COMPACTED, SCRATCH, LEDGER = "plain", "compacted", "scratch", "ledger"
PATIENCE_MS = 60_000


async def to_controller(cluster, request):
    try:
        await cluster.refresh()
    except ConnectionRefusedError:  # that broker is down, and it is the next one's turn
        await cluster.refresh()
    return await cluster.call(cluster.controller_id, request)


async def create_topic(cluster, name, assignments, settings=None):
    topic = topics.CreatableTopic(
        name=name,
        num_partitions=-1,
        replication_factor=-1,
        assignments=[
            topics.CreatableReplicaAssignment(partition_index=index, broker_ids=replicas)
            for index, replicas in enumerate(assignments)
        ],
        configs=[topics.CreatableTopicConfig(name=k, value=v) for k, v in (settings or {}).items()],
    )
    request = topics.CreateTopicsRequest(topics=[topic], timeout_ms=1000)
    check((await to_controller(cluster, request)).topics[0].error_code)


async def reassign(cluster, name, replicas):
    move = leadership.ReassignablePartition(partition_index=name.partition, replicas=replicas)
    moves = [leadership.ReassignableTopic(name=name.topic, partitions=[move])]
    request = leadership.AlterPartitionReassignmentsRequest(timeout_ms=1000, topics=moves)
    await to_controller(cluster, request)


async def read_all(cluster, name, read_committed=False):
    """Up to the high watermark, so a transaction that hangs makes it time out."""
    end = await cluster.retry(partial(list_offset, cluster, name, LATEST), PATIENCE_MS)
    consumer, records = Consumer(cluster, read_committed=read_committed), []
    consumer.assign({name: EARLIEST})
    async with asyncio.timeout(PATIENCE_MS / 1000):
        while end.offset and consumer.positions[name] < end.offset:
            records += (await consumer.poll(1000)).get(name, ())
    consumer.close()
    return records


class Workload:
    def __init__(self, world, kinds, may_abandon_moves, shares=None):
        self.history = History(compacted={COMPACTED}, created={SCRATCH: 0})
        self._shares = shares
        self._world = world
        self._loop = world.loop
        self._kinds = kinds
        self._may_abandon_moves = may_abandon_moves
        self._random = world.random("workload")
        self._admin = self._client("admin")
        self._writing = self._reading = True
        self._writers = []
        self._readers = []
        self._members = {}
        self._transformed = {}
        counts = {
            PLAIN: 2 if self._has("group", "transform") else 1,
            COMPACTED: self._has("compaction"),
            SCRATCH: self._has("deletion"),
            LEDGER: 2 * self._has("transactions", "transform"),
        }
        self._names = {t: [TopicPartition(t, i) for i in range(n)] for t, n in counts.items()}
        self._lasting = self._names[PLAIN] + self._names[COMPACTED]

    async def start(self):
        random, names, has = self._random, self._names, self._has
        for topic in filter(names.get, names):
            await self._admin.retry(partial(self._create, topic), PATIENCE_MS)
        writers = [
            self._produce("producer1", self._lasting + names[SCRATCH] * 2),
            self._administer(),
        ]
        readers = [self._tail()] if has("tail") else []
        if has("compaction") or len(self._kinds) == 1:
            writers.append(self._produce("producer2", names[COMPACTED] or names[PLAIN]))
        if self._world.is_crowded:
            writers += [self._produce(f"producer{n}", self._lasting[:1]) for n in (3, 4)]
        if has("probe"):
            writers.append(self._probe())
        if has("group"):
            readers += [self._consume(f"member{number}") for number in (1, 2)]
        if has("transactions"):  # writers that share an id keep fencing each other
            ids = ["one", random.choice(["one", "two"])]
            writers += [self._transact(f"transactor{n}", id_) for n, id_ in enumerate(ids)]
        if has("transform"):
            readers += [self._transform(f"transformer{n}") for n in range(random.randint(1, 2))]
        if has("share"):
            for prepare in (self._create_dead_letters, partial(sharing.configure, self._admin)):
                await self._admin.retry(prepare, PATIENCE_MS)
            await asyncio.sleep(2.5)  # until the brokers' copies of the store have those settings
            readers += [self._share(f"sharer{n}") for n in range(random.randint(2, 3))]
        self._writers = [self._world.spawn(work) for work in writers]
        self._readers = [self._world.spawn(work) for work in readers]

    async def stop_writing(self):
        self._writing = False
        await asyncio.gather(*self._writers)

    async def finish(self, converged):
        """On a healthy cluster: every partition takes a write, and groups read to the end."""
        history, names, cluster = self.history, self._names, self._world.client("auditor")
        producer = Producer(cluster, delivery_timeout_ms=PATIENCE_MS)
        for name in self._lasting:
            await (await self._send(producer, "auditor", name, b"last", b"last %d" % name[1]))
        for name in [name for _, name in self._world.states if names.get(name.topic)]:
            if name.topic != LEDGER:
                history.final[name] = await read_all(cluster, name)
        while self._lag():  # a long backlog takes the transformers a while, and that is no hang
            before = dict(self._transformed)
            await self._world.until(partial(self._lag_without_progress, before), PATIENCE_MS / 1000)
        if self._has("share"):
            await self._audit_shares(cluster)
        self._reading = False
        await asyncio.gather(*self._readers)
        await converged()  # a disk's stall can outlast the healing, and a deposed leader lags
        for name in names[LEDGER]:
            await self._audit_transactions(cluster, name)
        if self._has("group"):
            history.final_commits = await self._committed(cluster, "group")
        if self._has("transform"):
            history.inputs = [r.value for name in names[PLAIN] for r in history.final[name]]
            history.final_transacted = await self._committed(cluster, transactions.GROUP)

    async def _audit_transactions(self, cluster, name):
        history, deadline_s = self.history, self._loop.now + PATIENCE_MS / 1000
        while True:
            ends = [partial(list_offset, cluster, name, LATEST, only) for only in (False, True)]
            end, stable = [(await cluster.retry(ask, PATIENCE_MS)).offset for ask in ends]
            if stable >= end or self._loop.now > deadline_s:
                break
            await asyncio.sleep(0.5)
        history.final_stable[name] = stable, end
        history.final[name] = await read_all(cluster, name)
        if stable >= end:
            records = await read_all(cluster, name, read_committed=True)
            history.final_committed += [record.value for record in records]

    async def _audit_shares(self, cluster):
        """Wait until the share group has finished every record, for as long as it gets on."""
        final = self._shares.final = {name: self.history.final[name] for name in self._names[PLAIN]}
        ends = {name.partition: records[-1].offset + 1 for name, records in final.items()}
        starts, since_s = None, self._loop.now
        while starts != ends:
            assert self._loop.now < since_s + PATIENCE_MS / 1000, f"sharers at {starts}, not {ends}"
            await asyncio.sleep(0.3)
            with suppress(OSError, KafkaError):
                if (found := await sharing.start_offsets(cluster, PLAIN)) != starts:
                    starts, since_s = found, self._loop.now
        self._shares.dead_letters = await read_all(cluster, TopicPartition(sharing.DEAD_LETTERS, 0))
        self._world.counts["dead letters"] += len(self._shares.dead_letters)

    async def _create_dead_letters(self):
        await create_topic(self._admin, sharing.DEAD_LETTERS, [self._placement()], sharing.OPT_IN)

    async def _share(self, who):
        sharer = sharing.Sharer(self._world, self._shares, self._client(who), who, PLAIN)
        while self._reading:
            sharer.is_orderly = not self._writing
            await sharer.step()
        await sharer.leave()

    async def _committed(self, cluster, group):
        outsider = GroupConsumer(cluster, group, [])
        return await cluster.retry(partial(outsider.committed, self._names[PLAIN]), PATIENCE_MS)

    def _lag(self):
        ends = [(name, self.history.final[name][-1].offset + 1) for name in self._names[PLAIN]]
        owned = sorted(item for m in self._members.values() for item in m.positions.items())
        if self._has("group") and owned != ends:
            return f"the group is at {owned}, not {ends}"
        if self._has("transform") and self._transformed != dict(ends):
            return f"the transformers are at {self._transformed}, not {ends}"
        return None

    def _lag_without_progress(self, before):
        return self._transformed == before and self._lag()

    def _has(self, *kinds):
        return any(kind in self._kinds for kind in kinds)

    def _client(self, who):
        return self._world.client(who, clients.Client)

    def _placement(self):
        return self._random.sample(
            list(self._world.brokers), 1 if self._world.has_single_replicas else 3
        )

    async def _create(self, topic):
        settings = {"segment.bytes": self._random.choice(["700", "2000", "1000000"])}
        if topic == COMPACTED:
            settings = {
                "cleanup.policy": "compact",
                "segment.bytes": "700",
                "min.cleanable.dirty.ratio": "0.1",
            }
        elif topic == SCRATCH:  # so that followers fall behind the start of the leader's log
            settings = {"segment.bytes": "400", "retention.bytes": "0"}
        elif topic == LEDGER:  # whose batches can be larger
            settings = {"segment.ms": self._random.choice(["1500", "1000000"])}
        began = self._loop.now
        assignments = [self._placement() for _ in self._names[topic]]
        await create_topic(self._admin, topic, assignments, settings)
        if topic == SCRATCH:
            self.history.created[topic] = began

    async def _send(self, *arguments):
        return await clients.send(self._world, self.history, *arguments)

    async def _produce(self, who, targets):
        random = self._world.random(f"{who} records")
        producer = Producer(self._client(who), batch_bytes=300, delivery_timeout_ms=5000)
        numbers = count()
        while self._writing:
            for _ in range(random.choice([1, 1, 2, 5])):
                name, value = random.choice(targets), f"{who} {next(numbers)}".encode()
                if name.topic == COMPACTED and random.random() < 0.2:
                    value = None
                with suppress(OSError, KafkaError):
                    await self._send(producer, who, name, b"%d" % random.randrange(8), value)
            await asyncio.sleep(random.random() * 0.3 * len(self._kinds))
        await producer.close()

    async def _transact(self, who, transactional_id):
        arguments = self._world, self.history, who, transactional_id, self._names[LEDGER]
        transactor = transactions.Transactor(*arguments)
        while self._writing:
            await transactor.step()

    async def _transform(self, who):
        arguments = self._world, self.history, who, who, self._names[LEDGER]
        transformer = transactions.Transformer(PLAIN, self._transformed, *arguments)
        while self._reading:
            await transformer.step()

    async def _tail(self):
        consumer = Consumer(self._client("tail"), reset=None)
        consumer.assign(dict.fromkeys(self._lasting, 0))
        while self._reading:
            for name, records in (await clients.poll(self._world, consumer)).items():
                self.history.polls.append(Poll("tail", name, records))
            await asyncio.sleep(self._random.random() * 0.5)

    async def _consume(self, who):
        cluster, history = self._client(who), self.history
        while self._reading:
            member = self._members[who] = GroupConsumer(
                cluster, "group", [PLAIN], session_timeout_ms=3000, rebalance_timeout_ms=3000
            )
            positions = None
            while self._reading and not (self._writing and self._random.random() < 0.05):
                polled = await clients.poll(self._world, member)
                if member.positions is not positions:  # each assignment has its own
                    positions, run = member.positions, (who, len(history.shares))
                    # During the poll, a heartbeat may have learnt that the member was removed.
                    owned = (*positions,) if member.member_id else ()
                    share = member.generation, member.member_id, owned, self._loop.now
                    history.shares.append(Share(*share))
                history.polls += [Poll(run, name, records) for name, records in polled.items()]
                await asyncio.sleep(self._random.random())
                if polled:
                    await self._commit(member)
            await member.close()

    async def _commit(self, member):
        """It reads back from the same coordinator, since a deposed one may give an old answer."""
        history, loop = self.history, self._loop
        offsets = {name: at for name, at in member.positions.items() if at >= 0}
        commits = [
            Commit(*item, loop.now, generation=member.generation) for item in offsets.items()
        ]
        history.commits += commits
        with suppress(OSError, KafkaError):
            await member.commit(offsets, timeout_ms=0)
            self._world.counts["offset commits"] += 1
            for commit in commits:
                commit.ended = loop.now
            began = loop.now + 1e-9
            if self._random.random() < 0.3:
                found = await member.committed(list(offsets))
                history.fetched_commits += [
                    Commit(n, found.get(n), began, loop.now) for n in offsets
                ]

    async def _probe(self):
        """Asks for end offsets, most keenly just after an election, and for producer ids."""
        cluster, world, name = self._world.client("probe"), self._world, self._lasting[0]
        while self._writing:
            epoch = world.state(*name).leader_epoch
            with suppress(OSError, KafkaError):
                await cluster.refresh([name.topic])
                for _ in range(3):
                    began, end = self._loop.now, await list_offset(cluster, name, LATEST)
                    answer = End(name, end.leader_epoch, end.offset, began, self._loop.now)
                    self.history.ends.append(answer)
                response = await cluster.call_any(InitProducerIdRequest(transaction_timeout_ms=1))
                check(response.error_code)
                self.history.producer_ids.append(response.producer_id)
            for _ in range(self._random.randrange(50)):
                await asyncio.sleep(0.01)
                if world.state(*name).leader_epoch != epoch:
                    break

    async def _administer(self):
        chores = [self._elect] + [self._move] * 3 * self._has("moves")
        chores += [self._recreate] * self._has("deletion")
        chores += [self._change_directory] * (len(self._world.directories) > 1)
        while True:
            await asyncio.sleep(self._random.random() * 2.5)
            if not self._writing:
                return
            with suppress(OSError, KafkaError):
                await self._random.choice(chores)()

    def _any_partition(self):
        (_, name), state = self._random.choice(list(self._world.states.items()))
        return name, state

    async def _move(self):
        name, state = self._any_partition()
        if self._may_abandon_moves or not (state.adding or state.removing):
            targets = [self._placement()]
            if self._may_abandon_moves and self._random.random() < 0.5:
                targets.append(None)  # a cancellation, hard on the heels of the move
            await asyncio.gather(*(reassign(self._admin, name, target) for target in targets))
            self._world.counts["reassignments"] += 1

    async def _change_directory(self):
        name, state = self._any_partition()
        target = log_admin.AlterReplicaLogDir(
            path=self._random.choice(self._world.directories),
            topics=[
                log_admin.AlterReplicaLogDirTopic(name=name.topic, partitions=[name.partition])
            ],
        )
        request = log_admin.AlterReplicaLogDirsRequest(dirs=[target])
        await self._admin.call(self._random.choice(state.replicas), request)

    async def _recreate(self):
        wanted = [topics.DeleteTopicState(name=SCRATCH)]
        request = topics.DeleteTopicsRequest(
            topics=wanted, timeout_ms=self._random.choice([0, 999])
        )
        response = await to_controller(self._admin, request)
        if response.responses[0].error_code in (Code.NONE, Code.UNKNOWN_TOPIC_OR_PARTITION):
            await self._create(SCRATCH)
            self._world.counts["topics made anew"] += 1

    async def _elect(self):
        await to_controller(self._admin, leadership.ElectLeadersRequest(timeout_ms=1000))
