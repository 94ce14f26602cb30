"""What a leader's fetch session remembers across a change of leader epoch."""

from itertools import count

from protocol.errors import Code
from protocol.messages import fetch
from tests.harness.simulation.run import converged, simulate
from tests.harness.simulation.scenarios.stage import NAME, staged, write
from tests.harness.simulation.workload import reassign


class Session:
    def __init__(self, world, leader):
        self._cluster = world.client("fetcher")
        self._address = leader.address
        self._topic_id = leader.wiring.metadata.topics[NAME.topic].id
        self._id, self._epochs = 0, count()

    async def ask(self, leader_epoch):
        wanted = fetch.FetchPartition(
            partition=0, current_leader_epoch=leader_epoch, fetch_offset=1, partition_max_bytes=999
        )
        return await self.fetch([fetch.FetchTopic(topic_id=self._topic_id, partitions=[wanted])])

    async def forget(self):
        await self.fetch(forgotten=[fetch.ForgottenTopic(topic_id=self._topic_id, partitions=[0])])

    async def fetch(self, topics=(), forgotten=()):
        request = fetch.FetchRequest(
            max_wait_ms=0,
            min_bytes=1,
            session_id=self._id,
            session_epoch=next(self._epochs),
            topics=topics,
            forgotten_topics_data=forgotten,
        )
        response = await self._cluster.call_at(self._address, request)
        assert not response.error_code
        self._id = response.session_id
        return [result for topic in response.responses for result in topic.partitions]


def test_a_partition_that_was_refused_and_forgotten_stays_forgotten():
    async def story():
        world, leader, *_ = await staged()
        session = Session(world, leader)
        await session.ask(leader_epoch=0)
        [refusal] = await session.ask(leader_epoch=1)
        assert refusal.error_code == Code.UNKNOWN_LEADER_EPOCH
        await session.forget()
        await session.fetch()
        assert await write(world, b"second")
        assert await session.fetch() == []

    simulate(story())


def test_the_high_watermark_is_sent_again_in_a_new_leader_epoch():
    async def story():
        world, leader, second, *_ = await staged()
        session = Session(world, leader)
        await session.ask(leader_epoch=0)
        await reassign(world.client("mover"), NAME, [leader.id, second.id])
        await converged(world)
        assert [result.high_watermark for result in await session.ask(leader_epoch=1)] == [1]

    simulate(story())
