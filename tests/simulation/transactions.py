"""A transactional writer, request by request.

It never repeats an EndTxn, since a late copy could end the next transaction. After any doubt it
asks for a new epoch instead, which settles what it left open.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial

from client.cluster import check
from protocol.errors import Code, KafkaError
from protocol.messages import transactions as wire
from protocol.messages.coordinator import FindCoordinatorRequest
from protocol.messages.produce import ProducePartition, ProduceRequest, ProduceTopic
from protocol.messages.producer_ids import InitProducerIdRequest
from protocol.records import Record, build_batch
from tests.simulation.history import Transaction

TIMEOUT_MS = 6000
_NEVER = Code.UNKNOWN_SERVER_ERROR, Code.OUT_OF_ORDER_SEQUENCE_NUMBER


class Transactor:
    def __init__(self, world, history, who, transactional_id, partitions):
        self._world = world
        self._history = history
        self._cluster = world.client(who)
        self._random = world.random(f"{who} transactions")
        self._id = transactional_id
        self._partitions = partitions
        self._coordinator = self._identity = self._sequences = None

    async def step(self):
        """One transaction, which may be committed, aborted, or walked away from."""
        try:
            if not self._identity:
                await self._initialise()
            await self._transact()
            await asyncio.sleep(self._random.random())
        except (OSError, KafkaError) as error:
            if getattr(error, "code", None) in _NEVER:
                raise
            self._identity = None
            await asyncio.sleep(self._random.random())
            with suppress(OSError):
                await self._cluster.refresh()

    async def _initialise(self):
        find = FindCoordinatorRequest(key_type=1, coordinator_keys=[self._id])
        await self._cluster.refresh(name.topic for name in self._partitions)
        [found] = (await self._cluster.call_any(find)).coordinators
        check(found.error_code)
        self._coordinator = found.node_id
        request = InitProducerIdRequest(
            transactional_id=self._id, transaction_timeout_ms=TIMEOUT_MS
        )
        response = await self._call(request, lambda response: response.error_code)
        self._identity = {
            "producer_id": response.producer_id,
            "producer_epoch": response.producer_epoch,
        }
        self._sequences = Counter()

    async def _transact(self):
        random, number = self._random, len(self._history.transactions)
        self._history.transactions.append(transaction := Transaction())
        for index in range(random.randint(1, 3)):
            name, value = random.choice(self._partitions), f"{number}.{index}".encode()
            await self._add(name)
            transaction.values.append(value)
            await self._cluster.persist(partial(self._write, name, value), 3000)
            self._sequences[name] += 1
            await asyncio.sleep(random.random() * 0.2)
        if random.random() < 0.05:
            self._identity = None
            return
        if commit := random.random() < 0.75:
            transaction.commit_began = self._world.loop.now
        request = wire.EndTxnRequest(transactional_id=self._id, committed=commit, **self._identity)
        await self._call(request, lambda response: response.error_code)
        transaction.committed = commit
        self._world.counts["transactions"] += 1

    async def _add(self, name):
        topics = [wire.AddTopic(name=name.topic, partitions=[name.partition])]
        added = wire.AddTransaction(transactional_id=self._id, topics=topics, **self._identity)

        def code(response):
            results = [r for t in response.results_by_transaction for r in t.topic_results]
            return response.error_code or results[0].results_by_partition[0].partition_error_code

        await self._call(wire.AddPartitionsToTxnRequest(transactions=[added]), code)

    async def _write(self, name, value):
        batch = build_batch(
            [Record(0, self._cluster.host.clock.now_ms(), None, value)],
            base_sequence=self._sequences[name],
            transactional=True,
            **self._identity,
        )
        data = [ProducePartition(index=name.partition, records=memoryview(batch))]
        request = ProduceRequest(
            transactional_id=self._id,
            acks=-1,
            timeout_ms=2000,
            topic_data=[ProduceTopic(name=name.topic, partition_data=data)],
        )
        response = await self._cluster.call(self._cluster.leader(name)[0], request)
        check(response.responses[0].partition_responses[0].error_code)

    async def _call(self, request, code_of):
        for _ in range(20):
            response = await self._cluster.call(self._coordinator, request)
            if code_of(response) != Code.CONCURRENT_TRANSACTIONS:
                break
            await asyncio.sleep(0.1)
        check(code_of(response))
        return response
