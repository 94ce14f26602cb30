"""The high watermark, the ISR and elections, on real processes."""

import shutil

from protocol.errors import Code
from protocol.messages.admin.leadership import ElectLeadersRequest, ElectLeadersTopic
from protocol.messages.admin.log_admin import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from tests.harness.cluster.records import code_of, request, send, stored, wait_until_stored, write
from tests.harness.requests import create_topic, end_offset, read
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

QUICK_ISR = {"replica.lag.time.max.ms": 1000, "zookeeper.session.timeout.ms": 30_000}
FOREVER = {"retention.ms": -1}


def create(cluster, topic, replicas=(1, 2, 3), **settings):
    named = {name.replace("_", "."): value for name, value in settings.items()}
    create_topic(cluster[1].address, topic, assignment=[replicas], settings=FOREVER | named)


def elect(cluster, topic, election_type):
    wanted = [ElectLeadersTopic(topic=topic, partitions=[0])]
    response = cluster.call_controller(
        ElectLeadersRequest(election_type=election_type, topic_partitions=wanted)
    )
    return response.replica_election_results[0].partition_result[0].error_code


def controller_first(cluster):
    """The brokers' ids, so that the others can be frozen while the controller works."""
    controller = cluster.controller_id()
    return [controller, *(i for i in cluster.brokers if i != controller)]


def cut_tail(broker, topic, keep_batches):
    """What a power loss does to a log whose batches are of one size."""
    [segment] = (broker.data / f"{topic}-0").glob("*.log")
    data = segment.read_bytes()
    segment.write_bytes(data[: len(data) // len(stored(broker, topic)) * keep_batches])


def test_a_write_is_answered_and_visible_only_once_the_isr_has_it(new_cluster, topic):
    cluster = new_cluster({"zookeeper.session.timeout.ms": 30_000})
    leader, follower, _ = replicas = controller_first(cluster)
    create(cluster, topic, replicas)
    write(cluster, topic, b"a")
    cluster[follower].pause()
    with Wire(cluster[leader].address) as producer, Wire(cluster[leader].address) as consumer:
        impatient = request(topic, b"b")
        impatient.timeout_ms = 100
        assert code_of(producer.call(impatient)) == Code.REQUEST_TIMED_OUT
        producer.send(request(topic, b"c"))
        eventually(lambda: stored(cluster[leader], topic) == [b"a", b"b", b"c"])
        assert end_offset(consumer, topic) == 1
        assert not read(consumer, topic, 1)
        cluster[follower].resume()
        assert code_of(producer.receive()) == Code.NONE
        assert end_offset(consumer, topic) == 3


def test_below_min_isr_writes_are_refused_and_reads_go_on(new_cluster, topic):
    cluster = new_cluster(QUICK_ISR)
    leader, second, third = replicas = controller_first(cluster)
    create(cluster, topic, replicas, min_insync_replicas=2)
    write(cluster, topic, b"a")
    cluster[third].pause()
    assert send(cluster, leader, topic, b"b") == Code.NONE
    cluster.wait_for(topic, isr={leader, second})
    cluster[second].pause()
    assert send(cluster, leader, topic, b"c") == Code.NOT_ENOUGH_REPLICAS_AFTER_APPEND
    assert send(cluster, leader, topic, b"refused") == Code.NOT_ENOUGH_REPLICAS
    assert send(cluster, leader, topic, b"d", acks=1) == Code.NONE
    with Wire(cluster[leader].address) as consumer:
        assert end_offset(consumer, topic) == 2
        assert read(consumer, topic, 0)
        cluster[second].resume()
        cluster[third].resume()
        cluster.wait_for(topic, isr={1, 2, 3})
        eventually(lambda: end_offset(consumer, topic) == 4)
    wait_until_stored(cluster, topic, [b"a", b"b", b"c", b"d"])


def test_a_former_leader_drops_what_only_it_had(new_cluster, topic):
    cluster = new_cluster()
    create(cluster, topic, (1, 2))
    write(cluster, topic, b"a")
    cluster[1].stop()
    write(cluster, topic, b"b")
    # As if broker 1 had taken one more write in its own epoch, which nobody copied.
    [segment] = (cluster[1].data / f"{topic}-0").glob("*.log")
    batch = segment.read_bytes()
    segment.write_bytes(batch + (1).to_bytes(8) + batch[8:])
    (cluster[1].data / ".kafka_cleanshutdown").unlink()
    assert stored(cluster[1], topic) == [b"a", b"a"]
    cluster.start()
    wait_until_stored(cluster, topic, [b"a", b"b"], on=(1, 2))
    cluster.wait_for(topic, isr={1, 2}, leader=2)
    assert elect(cluster, topic, 0) == Code.NONE
    cluster.wait_for(topic, leader=1)
    assert elect(cluster, topic, 0) == Code.ELECTION_NOT_NEEDED


def test_a_broker_with_an_empty_disk_catches_up_from_the_log_start(new_cluster, topic):
    cluster = new_cluster({"leader.imbalance.check.interval.seconds": 1})
    create(cluster, topic)
    write(cluster, topic, b"a", b"b", b"c")
    trim = DeleteRecordsTopic(
        name=topic, partitions=[DeleteRecordsPartition(partition_index=0, offset=1)]
    )
    trimmed = cluster.call(1, DeleteRecordsRequest(topics=[trim], timeout_ms=20_000))
    assert trimmed.topics[0].partitions[0].low_watermark == 1
    cluster[1].kill()
    shutil.rmtree(cluster[1].data)
    cluster.start()
    cluster.wait_for(topic, isr={1, 2, 3}, leader=1)  # the lead comes back by itself
    assert stored(cluster[1], topic) == [b"b", b"c"]


def test_the_last_in_sync_replica_does_not_lead_after_losing_its_tail(new_cluster, topic):
    cluster = new_cluster()
    create(cluster, topic, (1, 2), min_insync_replicas=2)
    write(cluster, topic, b"a", b"b", b"c")
    cluster[2].stop()
    cluster.wait_for(topic, isr={1})
    cluster[1].kill()
    cut_tail(cluster[1], topic, 1)
    cluster[1].start()
    cluster.wait_for(topic, leader=-1)
    cluster[2].start()
    cluster.wait_for(topic, leader=2, isr={1, 2})
    wait_until_stored(cluster, topic, [b"a", b"b", b"c"], on=(1, 2))


def test_after_all_crash_together_the_longest_log_leads(new_cluster, topic):
    cluster = new_cluster()
    create(cluster, topic, min_insync_replicas=2)
    write(cluster, topic, b"a", b"b", b"c")
    cluster.kill()
    cut_tail(cluster[1], topic, 1)
    cut_tail(cluster[2], topic, 2)
    cluster.start()
    cluster.wait_for(topic, leader=3, isr={1, 2, 3})
    wait_until_stored(cluster, topic, [b"a", b"b", b"c"])


def test_a_replica_out_of_sync_leads_only_by_the_operators_choice(new_cluster, topic):
    cluster = new_cluster()
    create(cluster, topic, (1, 2))
    create(cluster, topic + "-lax", (1, 2), unclean_leader_election_enable="true")
    write(cluster, topic, b"a")
    cluster[2].stop()
    write(cluster, topic, b"lost")
    cluster[1].stop()
    cluster[2].start()
    cluster.wait_for(topic + "-lax", leader=2)
    assert cluster.partition(topic).leader_id == -1
    assert elect(cluster, topic, 1) == Code.NONE
    write(cluster, topic, b"b")
    cluster[1].start()
    wait_until_stored(cluster, topic, [b"a", b"b"], on=(1, 2))


def test_a_damaged_replica_is_copied_anew(new_cluster, topic):
    cluster = new_cluster()
    create(cluster, topic, (1, 2))
    values = [b"first", b"second", b"third"]
    write(cluster, topic, *values)
    cluster[1].kill()
    [segment] = (cluster[1].data / f"{topic}-0").glob("*.log")
    segment.write_bytes(segment.read_bytes().replace(b"second", b"SECOND"))
    cluster.start()
    cluster.wait_for(topic, leader=2, isr={1, 2})
    wait_until_stored(cluster, topic, values, on=(1, 2))
