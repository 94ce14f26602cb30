"""A consumer that reads from a follower is not left there when the follower falls behind."""

from broker.replication.replica_selector import RACK_AWARE
from client.producer.producer import Producer
from protocol.errors import Code
from protocol.messages import fetch
from tests.harness.simulation.run import converged, simulate, started
from tests.harness.simulation.workload import create_topic


def test_an_idle_session_hears_that_its_follower_has_left_the_isr():
    async def story():
        world = await started(0, 3, {"replica.selector.class": RACK_AWARE})
        controller = world.brokers[1].wiring.metadata.controller_id
        leader, follower = (m for m in world.brokers.values() if m.id != controller)
        client = world.client("reader")
        await create_topic(client, "topic", [[leader.id, follower.id]])
        await converged(world)
        [topic_id] = follower.wiring.metadata.names
        wanted = fetch.FetchPartition(partition=0, fetch_offset=0, partition_max_bytes=1000)
        topics = [fetch.FetchTopic(topic="topic", topic_id=topic_id, partitions=[wanted])]
        request = fetch.FetchRequest(max_wait_ms=500, min_bytes=1, session_epoch=0, topics=topics)
        first = await client.call_at(follower.address, request)
        assert first.responses[0].partitions[0].error_code == Code.NONE
        world.wires.cuts[follower.name, leader.name] = True
        await Producer(world.client("writer")).send("topic", b"value")
        request.session_id, request.topics, codes = first.session_id, [], []
        while not any(codes) and request.session_epoch < 20:
            request.session_epoch += 1
            news = (await client.call_at(follower.address, request)).responses
            codes = [partition.error_code for topic in news for partition in topic.partitions]
        assert world.state("topic").isr == (leader.id,)
        assert codes == [Code.NOT_LEADER_OR_FOLLOWER]

    simulate(story())
