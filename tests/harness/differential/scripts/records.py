"""Writing, reading, looking up and trimming records."""

from protocol import apis
from protocol.messages.fetch import ReplicaState
from protocol.records.batch import CONTROL, DELETE_HORIZON, LOG_APPEND_TIME
from protocol.records.record import BatchRecord, build_batch
from tests.harness.differential import build
from tests.harness.differential.build import EARLIER_MS, altered, batch, read, write
from tests.harness.differential.ids import NO_SUCH_SESSION, NO_SUCH_TOPIC
from tests.harness.differential.opening import make_topic, topic_ids


def every_codec_is_written_and_read_in_every_version(pair):
    t = make_topic(pair, "t", 2)
    for version in build.versions(apis.PRODUCE):
        for codec in range(4):
            fields = {"count": 3, "codec": codec, "at_ms": 10 * version}
            data = batch(**fields) if version > 2 else build.messages(version // 2, **fields)
            pair.call(write((t, 0, data)), version)
    pair.each(write((t, 1, batch(2, codec=4))), since=3)
    ids = topic_ids(pair)
    for offset in (0, 4, 143, 144, 145, -1):
        pair.each(read((t, 0, offset), ids=ids))
    pair.each(read((t, 1, 0), ids=ids), since=4)


def a_write_goes_to_no_partition(pair):
    t, good = make_topic(pair, "t"), batch()
    nowhere = (t, 1), (t, -1), (pair.name("unknown"), 0), ("a/b", 0), ("", 0)
    for place in (*nowhere, ("__consumer_offsets", 0), ("__consumer_offsets", 9)):
        pair.each(write((*place, good), (t, 0, good)), since=3)
        pair.call(write((*place, good), acks=0))
        pair.call(write((*place, good), acks=2))
    for acks in (0, 1, 2, -2):
        pair.each(write((t, 0, good), acks=acks), since=3)
    pair.each(write())
    pair.call(read((t, 0, 0)), 12)


def a_batch_is_malformed(pair):
    """Null records are left out, because Kafka never answers them."""
    t, good = make_topic(pair, "t"), batch(3)
    for data in (
        b"",
        good[:10],
        good[:40],
        good[:-1],
        good + good,
        good[:-1] + b"x",
        build.messages(1),
        altered(good, magic=3),
        altered(good, count_=2),
        altered(good, count_=0, last_offset_delta=-1, payload=b""),
        altered(good, count_=2, last_offset_delta=1),
        altered(good, count_=4, last_offset_delta=3),
        altered(good, leader_epoch=9),
        altered(good, max_timestamp=-1),
        altered(good, attributes=CONTROL),
        altered(good, attributes=LOG_APPEND_TIME),
        altered(good, attributes=DELETE_HORIZON),
        altered(good, attributes=1),
        altered(good, attributes=7),
        altered(good, producer_id=1 << 40, producer_epoch=0),
        batch(transactional=True),
        build_batch([BatchRecord(0, -1, None, None)]),
        build_batch([BatchRecord(0, -5, None, None)]),
    ):
        for version in (3, 8, 11):
            pair.call(write((t, 0, data)), version)
    pair.call(write((t, 0, good + good), acks=2))
    old = build.messages(1, 2)
    for data in (old[:-1] + b"x", good):
        pair.call(write((t, 0, data)), 2)


def one_broker_takes_what_the_other_refuses(pair):
    t = make_topic(pair, "t", 3)
    pair.call(write((t, 0, altered(batch(), base_offset=5))))
    pair.call(write((t, 1, batch(codec=4))), 2)
    for data in (b"", build.messages(1)[:20]):
        pair.call(write((t, 2, data)), 2)


def a_topic_has_demands(pair):
    demands = {
        "small": {"max.message.bytes": "100"},
        "segment": {"segment.bytes": "100"},
        "compact": {"cleanup.policy": "compact"},
        "stamped": {"message.timestamp.type": "LogAppendTime"},
        "recent": {"message.timestamp.before.max.ms": "1000"},
        "safe": {"min.insync.replicas": "2"},
        "gzip": {"compression.type": "gzip"},
        "zstd": {"compression.type": "zstd"},
        "plain": {"compression.type": "uncompressed"},
        "modern": {"message.downconversion.enable": "false"},
    }
    for stem, settings in demands.items():
        t = make_topic(pair, stem, settings=settings)
        for version in (3, 11):
            for data in (batch(), batch(5, key=None), batch(2, key=None, codec=1)):
                pair.call(write((t, 0, data)), version)
        pair.call(write((t, 0, build.messages(1))), 2)
        pair.call(write((t, 0, batch()), acks=1))
        for version in (1, 3, 4, 10):
            pair.call(read((t, 0, 0)), version)


def a_read_goes_astray(pair):
    t, unknown = make_topic(pair, "t", 2), pair.name("unknown")
    for index in (0, 0, 0, 1, 1):
        pair.call(write((t, index, batch(2))))
    ids = topic_ids(pair) | {unknown: NO_SUCH_TOPIC}
    pair.each(read((t, 2, 0), (t, -1, 0), (unknown, 0, 0), (t, 0, 1), ids=ids), read())
    for epoch in (-2, 0, 1):
        pair.each(read((t, 0, 0), ids=ids, epoch=epoch), since=9)
        for offset in (0, 6, 7):
            pair.each(read((t, 0, offset), ids=ids, last_epoch=epoch), since=12, until=13)
    for limit in (0, 1, 100, 200):
        pair.each(read((t, 0, 0), (t, 1, 0), ids=ids, limit=limit), since=4)
        pair.each(read((t, 0, 0), (t, 1, 0), ids=ids, max_bytes=limit), since=4)
    pair.each(read((t, 0, 0), limit=10), until=3)
    for replica in (-2, 1, 5):
        state = ReplicaState(replica_id=replica)
        for version in (4, 12, 17):
            pair.call(read((t, 0, 0), ids=ids, replica_id=replica, replica_state=state), version)
    pair.each(read((t, 0, 0), ids=ids, isolation_level=1, rack_id="r"), since=4)
    pair.call(read((t, 0, 0), ids=ids, isolation_level=2))
    pair.call(read((t, 0, 6), ids=ids, max_wait_ms=20, min_bytes=1))
    pair.call(read((t, 0, 0), (t, 0, 4), ids=ids))


def a_fetch_session_tells_only_news(pair):
    t, unknown = make_topic(pair, "t", 2), pair.name("unknown")
    ids = topic_ids(pair) | {unknown: NO_SUCH_TOPIC}
    for version in (7, 12, 13, 17):

        def step(epoch, *places, session=0, version=version, **fields):
            request = read(*places, ids=ids, session_id=session, session_epoch=epoch, **fields)
            return pair.call(request, version).session_id

        end = pair.call(write((t, 0, batch()))).responses[0].partition_responses[0].base_offset + 1
        session = step(0, (t, 0, end), (t, 1, 0))
        step(1, session=session)
        pair.call(write((t, 0, batch())))
        step(2, session=session)
        step(3, (t, 0, end + 1), session=session)
        step(3, session=session)
        step(4, (unknown, 0, 0), session=session)
        step(5, session=session)
        step(6, session=session, forget=[(unknown, 0)])
        step(7, session=session, version=12 if version > 12 else 13)
        pair.call(read((t, 1, 0), ids=ids, epoch=0, session_id=session, session_epoch=7), version)
        step(-1, (t, 1, 0), session=session)
        step(8, session=session)
        step(1, session=NO_SUCH_SESSION)
        step(1)
        step(0)


def a_fetch_session_loses_its_topic(pair):
    t = make_topic(pair, "t")
    ids = topic_ids(pair)
    session = pair.call(read((t, 0, 0), ids=ids, session_epoch=0)).session_id
    pair.call(build.delete_topics(t))
    pair.call(read(session_id=session, session_epoch=1))
    pair.call(read(ids=ids, session_id=session, session_epoch=2, forget=[(t, 0)]))


def offsets_are_looked_up(pair):
    t, unknown = make_topic(pair, "t", 2), pair.name("unknown")
    for at_ms, codec in ((100, 0), (300, 1), (200, 0)):
        pair.call(write((t, 0, batch(3, at_ms=at_ms, codec=codec))))
    for _ in range(2):
        for at in (-1, -2, -3, -4, -5, -6, 0, *(EARLIER_MS + ms for ms in (101, 201, 302, 303))):
            pair.each(build.list_offsets((t, 0, at), (t, 1, at), most=5), since=at >= 0)
        for epoch in (-1, 0, 1):
            pair.each(build.epoch_ends((t, 0, epoch), (t, 1, epoch)))
        pair.call(build.trim((t, 0, 4)))
    pair.each(
        build.list_offsets((t, 2, -1), (t, -1, -1), (unknown, 0, -1), ("a/b", 0, -2)),
        build.list_offsets((t, 0, -1), (t, 0, -1)),
        build.list_offsets((t, 0, -1), most=0),
        build.list_offsets((t, 0, -1), epoch=1),
        build.list_offsets((t, 0, -1), epoch=-2),
        build.list_offsets((t, 0, -1), replica_id=-2),
        build.list_offsets((t, 0, -1), replica_id=5),
        build.list_offsets((t, 0, -1), isolation_level=1),
        build.epoch_ends((t, 2, 0), (unknown, 0, 0)),
        build.epoch_ends((t, 0, 0), current=1),
        build.epoch_ends((t, 0, 0), replica_id=5),
        build.epoch_ends((t, 0, 0), replica_id=-2),
    )


def records_are_deleted(pair):
    t = make_topic(pair, "t", 2)
    compact = make_topic(pair, "compact", settings={"cleanup.policy": "compact"})
    pair.call(write((t, 0, batch(3))))
    pair.call(write((t, 0, batch(3))))
    for offset in (7, -2, 0, 2, 1, 4, -1):
        pair.each(build.trim((t, 0, offset), (t, 1, offset)))
        for start in (0, 2, 4, 6):
            pair.call(read((t, 0, start)), 12)
    trimmed = make_topic(pair, "trimmed")
    pair.call(write((trimmed, 0, batch())))
    pair.call(build.trim((trimmed, 0, 1)))
    pair.call(build.list_offsets((trimmed, 0, -3)))
    nowhere = (t, 2, 0), (pair.name("unknown"), 0, 0), ("__consumer_offsets", 0, 0)
    pair.each(build.trim(*nowhere, (compact, 0, 0)), build.trim())


def logs_are_described_and_moved(pair):
    t, unknown = make_topic(pair, "t", 2), pair.name("unknown")
    pair.call(write((t, 0, batch(3))))
    pair.call(build.commit(pair.name("g"), (t, 0, 1)))
    pair.each(
        build.log_dirs([(t, 0), (t, 1), (t, 2), (unknown, 0)]),
        build.log_dirs([]),
        build.log_dirs(None),
        build.move(pair.klamm.place.data, (t, 0)),
        build.move(pair.klamm.place.data, (t, 5), (unknown, 0)),
        build.move("/nowhere", (t, 0), (unknown, 0)),
        build.move("relative", (t, 0)),
    )
