"""The admin commands, against one broker."""

import json
import shutil
import signal

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from client.producer.partitioner import partition_of
from tests.harness.cli.command import PATIENCE_S, SERVERS, Klamm, next_line
from tests.harness.requests import create_topic, delete_topic, end_offset
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import VERSION, Kafka
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PROPERTIES = {
    "broker.id": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
}


@pytest.fixture(scope="module", params=SERVERS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def klamm(version, tmp_path_factory):
    directory = tmp_path_factory.mktemp("broker")
    if version == VERSION:
        protocols = {"group.coordinator.rebalance.protocols": "classic,consumer"}
        server = Kafka(directory, PROPERTIES | protocols)
    else:
        server = Kafka(directory, PROPERTIES, version) if version else Broker(directory, PROPERTIES)
    with server:
        yield Klamm(server.address)


def seed(klamm, topic, values, partitions=1):
    """Record N has the timestamp 2030-01-01 plus N seconds, and goes to the first partition."""
    settings = {"message.timestamp.after.max.ms": (1 << 63) - 1}
    create_topic(klamm.address, topic, partitions, settings=settings)
    producer = Producer({"bootstrap.servers": klamm.address})
    for number, value in enumerate(values):
        producer.produce(topic, value, partition=0, timestamp=1_893_456_000_000 + 1000 * number)
    assert not producer.flush(PATIENCE_S)


def test_a_topic_is_created_listed_written_and_read(klamm):
    assert klamm("topics create orders") == b"Created topic orders.\n"
    assert {"name": "orders", "partitions": 1, "replication_factor": 1} in klamm.json("topics list")
    written = klamm.run("produce orders", stdin=b"one\ntwo\nthree")
    assert (written.stdout, written.stderr) == (b"", "")
    assert klamm("consume orders --from-beginning --max-messages 2") == b"one\ntwo\n"
    assert klamm("consume orders --last 1 --until-end") == b"three\n"
    assert "exists already" in klamm.fails(1, "topics create orders")
    assert klamm.json("topics create orders --if-not-exists")["created"] is False


def test_a_topic_grows_and_a_slip_in_one_name_deletes_nothing(klamm):
    klamm("topics create wide --partitions 2")
    klamm("topics grow wide --partitions 11")
    assert "'wid' does not exist" in klamm.fails(5, "topics delete wide wid")
    assert klamm("topics describe wide:9,10").decode().splitlines() == [
        "TOPIC  PARTITION  LEADER  REPLICAS  ISR",
        "wide           9       1  1         1",
        "wide          10       1  1         1",
    ]
    klamm("topics delete wide wid --if-exists")
    eventually(lambda: ("wide",) not in klamm.rows("topics list", "name"))


@pytest.mark.parametrize(
    "line", ["consume nope", "configs describe --topic nope", "groups lag nope"]
)
def test_what_is_missing_is_named(klamm, line):
    assert klamm.fails(5, line).endswith("'nope' does not exist.")


def test_settings_are_set_shown_and_unset(klamm, topic):
    klamm(f"topics create {topic} --config retention.ms=1000 --config segment.ms=99000")
    klamm(f"configs set --topic {topic} cleanup.policy=compact,delete")
    klamm(f"configs unset --topic {topic} segment.ms")
    wanted = [("cleanup.policy", "compact,delete"), ("retention.ms", "1000")]
    eventually(lambda: klamm.rows(f"configs describe --topic {topic}", "name", "value") == wanted)
    assert "retention.ms" in klamm.fails(1, f"configs set --topic {topic} retention.ms=soon")
    klamm("configs set --all-brokers message.max.bytes=2000000")
    shown = f"configs describe --topic {topic} --all", "name", "source", "value"
    eventually(lambda: ("max.message.bytes", "all-brokers", "2000000") in klamm.rows(*shown))


def test_quotas_are_set_listed_and_unset(klamm):
    klamm("quotas set --user ann producer_byte_rate=1MiB request_percentage=12.5")
    klamm("quotas set --default-user --client-id app consumer_byte_rate=2MB")
    klamm("quotas unset --user ann producer_byte_rate")
    wanted = [
        ("<default>", "app", "consumer_byte_rate", 2_000_000),
        ("ann", None, "request_percentage", 12.5),
    ]
    eventually(lambda: klamm.rows("quotas list", "user", "client_id", "quota", "value") == wanted)


def test_any_bytes_pass_through_pipes(klamm, topic):
    data = b"\xff\xfe\0\n\nends in\r\n" + bytes(range(11, 256)) * 2000 + b"\n"
    data += b"".join(b"%d\n" % number for number in range(30_000))
    assert "Created topic" in klamm.run(f"produce {topic} --compression lz4", stdin=data).stderr
    assert klamm(f"consume {topic} --from-beginning --until-end") == data


def test_a_file_from_windows_gives_the_same_records_unless_a_delimiter_is_named(klamm, topic):
    klamm(f"produce {topic}", stdin=b"\xef\xbb\xbfa\r\nb\r\n")
    klamm(f"produce {topic} --delimiter \\n", stdin=b"c\r\n")
    klamm(f"produce {topic} --whole", stdin=b"d\ne\n")
    assert klamm(f"consume {topic} --offset 0 --until-end --delimiter |") == b"a|b|c\r|d\ne\n|"


def test_json_carries_keys_headers_nulls_and_binary_from_topic_to_topic(klamm, topic):
    options = "--key-separator \\t --null-marker NULL --header h=1"
    klamm(f"produce {topic} {options}", stdin=b"k\t\xff\tx\nNULL\tNULL\n")
    lines = klamm(f"consume {topic} --from-beginning --until-end --json")
    klamm(f"produce {topic}-copy --from-json", stdin=lines)
    copied = klamm(f"consume {topic}-copy --from-beginning --until-end --json")
    assert copied.replace(b"-copy", b"") == lines
    assert [(r["key"], r["value"], r["headers"]) for r in map(json.loads, lines.splitlines())] == [
        ("k", {"base64": "/wl4"}, [["h", "1"]]),
        (None, None, [["h", "1"]]),
    ]


def places(klamm, topic):
    lines = klamm(f"consume {topic} --from-beginning --until-end --json").splitlines()
    return {record["value"]: record["partition"] for record in map(json.loads, lines)}


def test_json_keeps_each_partition_that_the_target_has(klamm, topic):
    create_topic(klamm.address, topic, 3)
    lines = [
        {"value": "kept", "key": "a", "partition": 2, "timestamp": -1},
        {"value": "keyed", "key": "a", "partition": 5},
        {"value": "keyless", "partition": 5},
        {"value": "unplaced", "key": "a"},
    ]
    data = "\ufeff" + "".join(f"{json.dumps(line)}\r\n \r\n" for line in lines)
    assert not klamm.run(f"produce {topic} --from-json", stdin=data.encode()).stderr
    by_key = partition_of(b"a", 3)
    assert by_key != 2
    moved = b'{"value": "moved", "key": "a", "partition": 2, "timestamp": 1}'
    note = klamm.run(f"produce {topic} --from-json --repartition", stdin=moved).stderr
    assert "older than the retention.ms" in note
    wanted = {"kept": 2, "keyless": 2} | dict.fromkeys(("keyed", "unplaced", "moved"), by_key)
    assert places(klamm, topic) == wanted
    assert klamm.json(f"consume {topic}:2 --offset 0 --max-messages 1")["timestamp"] == -1
    bad = b'\n{"value": "x", "partition": "1"}'
    assert "Line 2 is refused" in klamm.fails(1, f"produce {topic} --from-json", stdin=bad)


def test_aborted_and_open_records_are_printed_only_on_request(klamm, topic):
    seed(klamm, topic, [])
    producer = Producer({"bootstrap.servers": klamm.address, "transactional.id": topic})
    producer.init_transactions(PATIENCE_S)
    ends = producer.abort_transaction, producer.commit_transaction, producer.flush
    for value, end in zip((b"aborted", b"committed", b"open"), ends, strict=True):
        producer.begin_transaction()
        producer.produce(topic, value)
        assert not producer.flush(PATIENCE_S)
        end(PATIENCE_S)
    everything = f"consume {topic} --from-beginning --until-end"
    printed = klamm.run(everything)
    assert printed.stdout == klamm(f"{everything} --group {topic}") == b"committed\n"
    assert f"An open transaction holds back offsets 4 to 4 of {topic}-0" in printed.stderr
    assert klamm(f"{everything} --read-uncommitted") == b"aborted\ncommitted\nopen\n"
    producer.abort_transaction(PATIENCE_S)


def test_running_commands_use_added_partitions_and_skip_nothing_in_them(klamm, topic):
    seed(klamm, topic, [b"old"])
    klamm(f"consume {topic} --group {topic}-stopped --until-end")
    klamm(f"groups reset {topic} --topic {topic} --to-earliest --execute")
    key = next(b"%d" % n for n in range(99) if partition_of(b"%d" % n, 2))
    with (
        klamm.running(f"produce {topic} --key {key.decode()}") as producer,
        klamm.running(f"consume {topic} --from-beginning") as lone,
        klamm.running(f"consume {topic} --group {topic}") as member,
    ):
        producer.stdin.write(b"early\n")
        for reader in lone, member:
            assert (next_line(reader.stdout), next_line(reader.stdout)) == (b"old\n", b"early\n")
        klamm(f"topics grow {topic} --partitions 2")
        klamm(f"produce {topic} --partition 1", stdin=b"added")
        assert next_line(lone.stdout) == next_line(member.stdout) == b"added\n"
        with Wire(klamm.address) as wire:
            eventually(
                lambda: producer.stdin.write(b"x\n") and end_offset(wire, topic, 1) > 1, 30, 0.2
            )
    assert b"added\n" in klamm(f"consume {topic} --group {topic}-stopped --until-end")


def test_members_of_a_group_may_read_different_topics(klamm, topic):
    seed(klamm, topic, [b"first"])
    seed(klamm, f"{topic}-other", [b"other"])
    with klamm.running(f"consume {topic} --group {topic} --from-beginning") as leader:
        assert next_line(leader.stdout) == b"first\n"
        joining = f"consume {topic}-other --group {topic} --from-beginning --until-end"
        assert klamm(joining) == b"other\n"
        klamm(f"produce {topic}", stdin=b"second")
        assert next_line(leader.stdout) == b"second\n"


@pytest.mark.parametrize("release", SERVERS[:2])
def test_a_group_goes_back_to_where_a_log_lost_its_tail(release, tmp_path):
    with (Kafka if release else Broker)(tmp_path / "broker", PROPERTIES) as server:
        klamm, folder = Klamm(server.address), server.data / "cut-0"
        reading = "consume cut --group readers --from-beginning --until-end"
        seed(klamm, "cut", [b"a"])
        server.stop()
        shutil.copytree(folder, tmp_path / "earlier")
        server.start()
        klamm("produce cut", stdin=b"b\nc")
        assert klamm(reading) == b"a\nb\nc\n"
        server.stop()
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "earlier", folder)
        server.start()
        klamm("produce cut", stdin=b"X\nY\nZ")
        printed = klamm.run(reading)
        assert printed.stdout == b"X\nY\nZ\n"
        assert "cut-0 was truncated, and has lost its records at offsets 1 to 2" in printed.stderr


def test_a_topic_that_is_replaced_under_a_reader_ends_it(klamm, topic):
    seed(klamm, topic, [b"old"])
    with klamm.running(f"consume {topic} --from-beginning") as reader:
        assert next_line(reader.stdout) == b"old\n"
        reader.send_signal(signal.SIGSTOP)
        delete_topic(klamm.address, topic)
        seed(klamm, topic, [b"first", b"second"])
        reader.send_signal(signal.SIGCONT)
        assert (reader.wait(PATIENCE_S), reader.stdout.read()) == (5, b"")
        assert b"was deleted and created again" in reader.stderr.read()


def test_a_line_that_is_not_written_fails_the_command(klamm, topic):
    seed(klamm, topic, [])
    sentence = klamm.fails(1, f"produce {topic} --key-separator =", stdin=b"a=1\nb\nc=3\n")
    assert "Line 2 is refused" in sentence
    assert sentence.endswith("All is written up to line 1.")
    assert "max.message.bytes" in klamm.fails(1, f"produce {topic} --whole", stdin=bytes(3 << 20))
    assert klamm(f"consume {topic} --from-beginning --until-end --key-separator =") == b"a=1\n"


def test_lines_flow_while_pipes_stay_open_and_their_ends_are_quiet(klamm, topic):
    seed(klamm, topic, [])
    with (
        klamm.running(f"produce {topic}") as producer,
        klamm.running(f"consume {topic} --from-beginning") as piped,
        klamm.running(f"consume {topic} --from-beginning") as interrupted,
        klamm.running(f"consume {topic} --from-beginning") as bereft,
    ):
        producer.stdin.write(b"one\n")
        assert {next_line(each.stdout) for each in (piped, interrupted, bereft)} == {b"one\n"}
        piped.stdout.close()
        interrupted.send_signal(signal.SIGINT)
        producer.send_signal(signal.SIGINT)
        for process, status in (piped, 141), (interrupted, 130), (producer, 130):
            assert (process.wait(PATIENCE_S), process.stderr.read()) == (status, b"")
        delete_topic(klamm.address, topic)
        assert bereft.wait(PATIENCE_S) == 5


def test_a_terminal_is_sent_no_control_characters(klamm, topic):
    seed(klamm, topic, [b"\x1b[2J\xc3\xa9\n\xff"])
    shown = klamm.on_a_terminal(f"consume {topic} --from-beginning --until-end", "stdout")
    assert shown == "\\x1b[2Jé\\n\\xff\r\n"
    klamm(f"groups reset --topic {topic} --to-latest --execute", "evil\x1b[2J\nname")
    assert b"\nevil\\x1b[2J\\nname " in klamm("groups list")


def test_a_group_commits_only_what_was_printed_and_its_offsets_are_reset(klamm, topic):
    seed(klamm, topic, [b"0", b"1", b"2", b"3", b"4"])
    assert klamm(f"consume {topic} --group {topic} --from-beginning --max-messages 2") == b"0\n1\n"
    reset = f"groups reset {topic}"
    assert klamm.rows(f"{reset} --to-earliest --dry-run", "old", "new") == [(2, 0)]
    assert klamm.rows(f"{reset} --shift-by 99", "old", "new") == [(2, 5)]
    assert klamm.rows(f"groups lag {topic}", "committed", "end", "lag") == [(2, 5, 3)]
    klamm(f"{reset} --to-datetime 2030-01-01T01:00:02.5+01:00 --execute")
    assert klamm(f"consume {topic} --group {topic} --until-end") == b"3\n4\n"
    klamm(f"groups delete {topic}")
    assert (topic,) not in klamm.rows("groups list", "group")


def test_records_that_arrive_past_the_end_are_left_for_the_next_run(klamm, topic):
    seed(klamm, topic, [900_000 * b"x"] * 4, partitions=2)
    klamm(f"produce {topic} --partition 1", stdin=b"early")
    with klamm.running(f"consume {topic} --group {topic} --from-beginning --until-end") as first:
        printed = first.stdout.read(1)  # it now waits for room in the pipe
        klamm(f"produce {topic} --partition 1", stdin=b"late")
        printed += first.stdout.read()
        assert first.wait(PATIENCE_S) == 0
    assert (printed.count(b"\n"), b"late" in printed) == (5, False)
    assert klamm(f"consume {topic} --group {topic} --until-end") == b"late\n"


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_live_group_is_shown_and_left_alone(klamm, version, topic, protocol):
    if (version, protocol) == (VERSION, "consumer"):
        protocol = "classic"  # librdkafka speaks only Kafka 4's version of the other
    seed(klamm, topic, [b"a", b"b", b"c"], partitions=2)
    given = {"group.id": topic, "group.protocol": protocol, "client.id": "app"}
    consumer = Consumer({"bootstrap.servers": klamm.address, "enable.auto.commit": False} | given)
    try:
        consumer.subscribe([topic])
        eventually(lambda: consumer.poll(0.05) or consumer.assignment(), PATIENCE_S)
        consumer.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
        assert (topic, protocol) in klamm.rows("groups list", "group", "protocol")
        assert klamm.rows(f"groups lag {topic}", "lag", "client") == [(2, "app"), (0, "app")]
        assert klamm.rows(f"groups members {topic}", "protocol", "partitions") == [
            (protocol, [f"{topic}-0", f"{topic}-1"])
        ]
        assert "has 1 member" in klamm.fails(1, f"groups reset {topic} --to-latest --execute")
    finally:
        consumer.close()


def test_an_open_transaction_is_found_and_aborted(klamm, topic):
    seed(klamm, topic, [b"before"])
    given = {"transactional.id": topic, "transaction.timeout.ms": 600_000, "log_level": 0}
    producer = Producer({"bootstrap.servers": klamm.address} | given)
    producer.init_transactions(PATIENCE_S)
    producer.begin_transaction()
    producer.produce(topic, b"never")
    assert not producer.flush(PATIENCE_S)
    [(name, producer_id)] = klamm.rows("transactions list --open", "id", "producer_id")
    assert klamm.rows(f"transactions describe {name}", "partitions") == [([f"{topic}-0"],)]
    writers = klamm.rows(f"transactions producers {topic}", "producer_id", "open_since_offset")
    assert writers == [(producer_id, 1)]
    klamm(f"transactions abort {name}")
    klamm(f"produce {topic}", stdin=b"after")
    read = klamm(f"consume {topic} --from-beginning --read-committed --max-messages 2")
    assert read == b"before\nafter\n"
