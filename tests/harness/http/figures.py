"""Arranges groups that lag, and reads their figures on the console's page."""

import time

from protocol.messages.admin import log_admin
from protocol.messages.share.share_groups import ShareGroupHeartbeatRequest
from tests.harness.groups.consumers import Consumers, classic_assignment
from tests.harness.http.support import batch, coordinator
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

HOUR_MS = 3_600_000
LASTING = {"retention.ms": -1, "message.timestamp.after.max.ms": 1 << 62}


def records(count, age_ms=HOUR_MS, **options):
    return batch(*[b"x"] * count, timestamp=int(time.time() * 1000) - age_ms, **options)


def delete_records(address, topic, offset):
    partitions = [log_admin.DeleteRecordsPartition(partition_index=0, offset=offset)]
    topics = [log_admin.DeleteRecordsTopic(name=topic, partitions=partitions)]
    with Wire(address) as wire:
        response = wire.call(log_admin.DeleteRecordsRequest(topics=topics, timeout_ms=30_000))
    assert response.topics[0].partitions[0].low_watermark == offset


def join(address, protocol, group, topic, assigned=(0,), instance=None):
    """Add a member that reads nothing. Only a classic one chooses its partitions."""
    coordinator(address, group).close()
    requests = Consumers(group, topic)
    with Wire(address, client_id="rdkafka") as wire:
        if protocol == "classic":
            fields = {"instance": instance, "session_timeout_ms": 300_000}
            joined = wire.call(requests.join(**fields))
            if not instance:
                joined = wire.call(requests.join(joined.member_id, **fields))
            member, generation = joined.member_id, joined.generation_id
            assignments = {member: classic_assignment(topic, assigned)}
            assert not wire.call(
                requests.sync(member, generation, assignments, instance)
            ).error_code
        elif protocol == "consumer":
            assert not wire.call(requests.enter("one", instance_id=instance)).error_code
        else:
            beat = ShareGroupHeartbeatRequest(
                group_id=group, member_id="one", member_epoch=0, subscribed_topic_names=[topic]
            )

            def is_assigned():
                answer = wire.call(beat)
                beat.member_epoch = answer.member_epoch
                return answer.assignment and answer.assignment.topic_partitions

            eventually(is_assigned)


def section(page, title):
    return page.locator("section", has=page.locator(f"h2:text-is('{title}')"))


def column(page, title, number):
    """The cells of one column of a section's table. -1 is the last."""
    cell = "last-child" if number == -1 else f"nth-child({number + 1})"
    return section(page, title).locator(f"td:{cell}")
