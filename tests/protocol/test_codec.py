"""The codec on damaged input, and the features that a comparison with kio does not reach."""

from contextlib import suppress
from random import Random
from typing import Annotated

import pytest

from protocol.codec import MAX_STRING_BYTES, MAX_TEXT_BYTES, decode, encode, reader, writer
from protocol.errors import WireError
from protocol.messages.admin.topics import CreatePartitionsTopicResult
from protocol.messages.api_versions import ApiVersionsResponse
from protocol.messages.fetch import FetchPartitionData
from protocol.messages.groups.group_admin import DeleteGroupsRequest
from protocol.messages.metadata import MetadataRequest
from protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from protocol.varint import unsigned
from protocol.wire import Float64, Int32, Message, since, tag
from tests.harness.protocol.kio_pairs import each_api, kio_bytes, sample, schemas

DAMAGE = (
    b"\x7f\xff\xff\xff",
    b"\x80\x00\x00\x00",
    b"\xff\xff\xff\xfe",
    b"\x00",
    unsigned(1 << 31),
    unsigned((1 << 63) - 1),
    unsigned((1 << 70) - 1),
    b"\xff" * 11,
)


class Text(Message):
    text: str
    number: Annotated[Int32, tag(1)] = 0


class Box(Message):
    content: Text | None
    weight: Float64


def flexible_text(raw, tags=b"\0"):
    return decode(Text, 0, unsigned(len(raw) + 1) + raw + tags, flexible=True)


@pytest.mark.parametrize(**each_api)
def test_a_message_cut_at_any_byte_is_refused(api):
    for schema in schemas(api):
        data = kio_bytes(sample(schema.theirs, Random(1), 0))
        for length in range(len(data)):
            with pytest.raises(WireError):
                decode(schema.ours, schema.version, data[:length], flexible=schema.flexible)


@pytest.mark.parametrize(**each_api)
def test_damage_at_any_byte_is_refused_or_gives_a_message_that_can_be_written(api):
    for ours, theirs, version, flexible in schemas(api):
        data = kio_bytes(sample(theirs, Random(2), 0))
        for position in range(len(data)):
            for damage in DAMAGE:
                decoded = None
                with suppress(WireError):
                    damaged = data[:position] + damage + data[position + 1 :]
                    decoded = decode(ours, version, damaged, flexible=flexible)
                if decoded is not None:
                    again = encode(decoded, version, flexible=flexible)
                    assert decode(
                        ours, version, again, flexible=flexible
                    ) == decoded or "=nan" in repr(decoded)


def test_a_count_beyond_the_bytes_left_is_refused_before_any_element_is_read():
    with pytest.raises(WireError, match="2147483647 elements in 2 bytes"):
        decode(DeleteGroupsRequest, 0, b"\x7f\xff\xff\xff\0\0")


@pytest.mark.parametrize("length", [b"\xff\xff\xff\xff", b"\x80\0\0\0"])
def test_a_negative_length_is_null_where_null_is_allowed(length):
    assert decode(MetadataRequest, 1, length).topics is None
    with pytest.raises(WireError, match="is null"):
        decode(MetadataRequest, 0, length)


def test_the_element_budget_covers_all_arrays_together():
    topic = TopicProduceData(name="t", partition_data=[PartitionProduceData(index=0)] * 4)
    request = ProduceRequest(acks=1, timeout_ms=0, topic_data=[topic] * 2)
    data, read = memoryview(encode(request, 3)), reader(ProduceRequest, 3, False)
    assert read(data, 0, 10)[0] == request
    with pytest.raises(WireError, match="too many elements"):
        read(data, 0, 9)


def test_names_are_limited_in_all_but_records_are_not():
    name, count = "n" * 16_384, MAX_TEXT_BYTES // 16_384

    def read(count, max_elements):
        data = PartitionProduceData(index=0, records=memoryview(bytes(1000)))
        topics = [TopicProduceData(name=name, partition_data=[data])] * count
        encoded = encode(ProduceRequest(acks=1, timeout_ms=0, topic_data=topics), 3)
        return reader(ProduceRequest, 3, False)(memoryview(encoded), 0, max_elements)[0]

    assert len(read(count, 10_000).topic_data) == count
    assert len(read(count + 1, 300_000).topic_data) == count + 1
    with pytest.raises(WireError, match=f"over {MAX_TEXT_BYTES} bytes of names"):
        read(count + 1, 10_000)


def test_tags_count_against_the_element_budget():
    with pytest.raises(WireError, match="too many elements"):
        reader(Text, 0, True)(memoryview(b"\x01\x03" + b"\x09\x00" * 3), 0, 2)


def test_unknown_tags_are_skipped():
    tags = b"\x03" + b"\x00\x02ab" + b"\x01\x04\0\0\0\x07" + b"\x90\x4e\x00"
    assert flexible_text(b"x", tags) == Text(text="x", number=7)


def test_a_tagged_value_may_not_overrun_its_stated_size():
    with pytest.raises(WireError, match="overruns"):
        flexible_text(b"x", b"\x01\x01\x02\0\0\0\x07")


def test_a_version_without_tags_leaves_tagged_fields_out():
    response = ApiVersionsResponse(api_keys=[], finalized_features_epoch=5)
    assert encode(response, 0) == bytes(6)


def test_bytes_that_are_not_utf8_are_replaced_as_java_replaces_them():
    assert flexible_text(b"a\xffb").text == "a\ufffdb"


def test_the_longest_string_is_read():
    assert flexible_text(b"a" * MAX_STRING_BYTES).text == "a" * MAX_STRING_BYTES


@pytest.mark.parametrize("raw", [b"a" * 32_768, b"\xff" * 10_923], ids=["long", "grows"])
def test_a_string_that_no_reply_could_repeat_is_refused(raw):
    with pytest.raises(WireError, match="longer than 32767 bytes"):
        flexible_text(raw)


@pytest.mark.parametrize("flexible", [False, True])
def test_a_string_that_could_not_be_read_back_is_not_written(flexible):
    with pytest.raises(ValueError, match="32768 bytes"):
        encode(Text(text="a" * 32_768), 0, flexible=flexible)


@pytest.mark.parametrize("flexible", [False, True])
def test_an_error_message_that_quotes_a_long_name_is_cut_to_fit(flexible):
    result = CreatePartitionsTopicResult(name="t", error_message="No topic " + "😀" * 9000)
    decoded = decode(
        CreatePartitionsTopicResult, 0, encode(result, 0, flexible=flexible), flexible=flexible
    )
    assert decoded.error_message.startswith("No topic 😀")


def test_null_is_written_as_empty_in_a_version_that_has_no_null():
    assert encode(MetadataRequest(topics=None), 0) == bytes(4)


@pytest.mark.parametrize(("content", "start"), [(None, b"\xff"), (Text(text="a"), b"\x01\0\x01a")])
def test_a_nullable_structure_follows_a_marker_byte(content, start):
    box = Box(content=content, weight=2.0)
    assert encode(box, 0) == start + b"\x40" + bytes(7)
    assert decode(Box, 0, encode(box, 0)) == box


def test_records_are_read_without_a_copy():
    data = bytearray(encode(PartitionProduceData(index=0, records=memoryview(b"batch")), 3))
    assert decode(PartitionProduceData, 3, memoryview(data)).records.obj is data


def test_records_are_written_as_a_part_of_their_own_after_the_callers_prefix():
    records, prefix = memoryview(b"batch"), bytearray(b"size")
    partition = FetchPartitionData(partition_index=0, high_watermark=0, records=records)
    head, middle, tail = writer(FetchPartitionData, 12, True)(partition, prefix)
    assert head is prefix
    assert middle is records
    assert (head[:4], head[-1], tail) == (b"size", 6, b"\0")


def test_a_field_that_may_be_absent_must_have_a_default():
    class Careless(Message):
        late: Annotated[Int32, since(1)]

    with pytest.raises(TypeError, match=r"Careless\.late"):
        reader(Careless, 0, False)


def test_a_message_takes_its_fields_by_name_from_the_first_one_made_on():
    class Point(Message):
        x: Int32
        y: Int32 = 7

    for _ in range(2):
        with pytest.raises(TypeError, match=r"Point.*'x'"):
            Point(y=1)
        with pytest.raises(TypeError, match="positional"):
            Point(1)
        assert repr(Point(x=1)) == "Point(x=1, y=7)"


def test_a_message_can_extend_one_that_is_already_in_use():
    class Stored(Message):
        name: str

    class Live(Stored):
        is_new: bool = True

    assert Stored(name="a").name == "a"
    assert repr(Live(name="b")) == "Live(name='b', is_new=True)"
