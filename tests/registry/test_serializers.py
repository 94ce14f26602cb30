"""confluent-kafka's serializers and deserializers, on the fixture `schema_registry`."""

import asyncio
import inspect
import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    AsyncSchemaRegistryClient,
    SchemaRegistryClient,
    avro,
    header_schema_id_serializer,
    json_schema,
    protobuf,
)
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

from klamm.testing import BrokerError, KafkaCluster, SchemaRegistry
from tests.harness.servers.registry import Rest, record

OLD, NEW = {"id": 1}, {"id": 2, "note": "größe"}


class AvroFormat:
    schemas = record(id="int"), record(id="int", note={"type": "string", "default": ""})

    def serializer(self, client, generation, conf, prefix):
        return getattr(avro, f"{prefix}AvroSerializer")(client, self.schemas[generation], conf=conf)

    def deserializer(self, client, prefix):
        return getattr(avro, f"{prefix}AvroDeserializer")(client, self.schemas[1])

    def value(self, generation):
        return (OLD, NEW)[generation]

    def expected(self):
        return [OLD | {"note": ""}, NEW]


class JsonFormat(AvroFormat):
    schemas = tuple(
        json.dumps({"title": "Order", "type": "object", "additionalProperties": False} | fields)
        for fields in (
            {"properties": {"id": {"type": "integer"}}},
            {"properties": {"id": {"type": "integer"}, "note": {"type": "string"}}},
        )
    )

    def serializer(self, client, generation, conf, prefix):
        kind = getattr(json_schema, f"{prefix}JSONSerializer")
        return kind(self.schemas[generation], client, conf=conf)

    def deserializer(self, client, prefix):
        return getattr(json_schema, f"{prefix}JSONDeserializer")(
            None, schema_registry_client=client
        )

    def expected(self):
        return [OLD, NEW]


def order_class(with_note):
    """The second message of a file that imports one of ours and a well-known one."""
    field = descriptor_pb2.FieldDescriptorProto
    money = descriptor_pb2.FileDescriptorProto(
        name="shop/money.proto", package="shop", syntax="proto3"
    )
    money.message_type.add(name="Money").field.add(name="cents", number=1, type=field.TYPE_INT64)
    file = descriptor_pb2.FileDescriptorProto(
        name="shop/order.proto", package="shop", syntax="proto3"
    )
    file.dependency.extend([money.name, timestamp_pb2.DESCRIPTOR.name])
    file.message_type.add(name="Unused")
    fields = file.message_type.add(name="Order").field
    fields.add(name="id", number=1, type=field.TYPE_INT32)
    for number, name in (2, ".shop.Money"), (3, ".google.protobuf.Timestamp"):
        fields.add(name=f"f{number}", number=number, type=field.TYPE_MESSAGE, type_name=name)
    if with_note:
        fields.add(name="note", number=4, type=field.TYPE_STRING)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for each in money, file:
        for one in (one for message in each.message_type for one in message.field):
            one.label = field.LABEL_OPTIONAL
        pool.AddSerializedFile(each.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


class ProtobufFormat:
    classes = order_class(False), order_class(True)

    def serializer(self, client, generation, conf, prefix):
        kind = getattr(protobuf, f"{prefix}ProtobufSerializer")
        return kind(self.classes[generation], client, conf)

    def deserializer(self, client, prefix):
        return getattr(protobuf, f"{prefix}ProtobufDeserializer")(self.classes[1], {}, client)

    def value(self, generation):
        return self.classes[generation](**(OLD, NEW)[generation])

    def expected(self):
        return [self.classes[1](**OLD), self.classes[1](**NEW)]


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def write(broker, url, form, generation, prefix, conf):
    client = (AsyncSchemaRegistryClient if prefix else SchemaRegistryClient)({"url": url})
    serializer = await done(form.serializer(client, generation, conf, prefix))
    context = SerializationContext(topic_of(form, prefix), MessageField.VALUE, [])
    value = await done(serializer(form.value(generation), context))
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers})
    producer.produce(context.topic, value, headers=context.headers)
    assert producer.flush(30) == 0


async def read(broker, url, form, prefix):
    client = (AsyncSchemaRegistryClient if prefix else SchemaRegistryClient)({"url": url})
    deserializer, topic = await done(form.deserializer(client, prefix)), topic_of(form, prefix)
    return [
        await done(
            deserializer(r.value, SerializationContext(topic, MessageField.VALUE, r.headers))
        )
        for r in broker.read(topic)
    ]


def topic_of(form, prefix):
    return f"{prefix}{type(form).__name__}"


@pytest.mark.parametrize(
    "form", [AvroFormat(), JsonFormat(), ProtobufFormat()], ids=["avro", "json", "protobuf"]
)
def test_records_round_trip_across_an_evolving_schema_and_a_restart(kafka_broker, form):
    """The first generation names its schema by a prefix, and the second by the GUID header."""
    ways = "", "Async"
    with SchemaRegistry(kafka_broker) as registry:
        for prefix in ways:
            asyncio.run(write(kafka_broker, registry.url, form, 0, prefix, {}))
    kafka_broker.restart()
    with SchemaRegistry(kafka_broker) as registry:
        for prefix in ways:
            by_header = {"schema.id.serializer": header_schema_id_serializer}
            asyncio.run(write(kafka_broker, registry.url, form, 1, prefix, by_header))
            assert asyncio.run(read(kafka_broker, registry.url, form, prefix)) == form.expected()
            looking_up = {"auto.register.schemas": False}
            asyncio.run(write(kafka_broker, registry.url, form, 0, prefix, looking_up))
            first, _, third = kafka_broker.read(topic_of(form, prefix))
            assert third.value == first.value
            versions = Rest(registry.url).get(f"/subjects/{topic_of(form, prefix)}-value/versions")
            assert versions == [1, 2]


def test_the_fixture_outlives_its_brokers_crash_and_is_spared_its_faults(
    kafka_broker, schema_registry
):
    rest = Rest(schema_registry.url)
    assert rest.get("/subjects") == []
    kafka_broker.fail_next("Produce", "INVALID_RECORD")
    assert rest.register("a", '"int"')["id"] == 1
    assert kafka_broker.clear_faults() == 1
    kafka_broker.crash()
    assert rest.get("/schemas/ids/1")["schema"] == '"int"'
    kafka_broker.restart()
    assert rest.register("b", '"long"')["id"] == 2


def test_a_tests_registry_takes_properties_and_runs_on_a_cluster():
    with KafkaCluster() as cluster:
        with pytest.raises(ValueError, match=r"Did you mean schema\.compatibility\.level"):
            SchemaRegistry(cluster, {"schema.compatibility.levl": "none"}).__enter__()
        with SchemaRegistry(cluster, {"schema.compatibility.level": "none"}) as registry:
            rest = Rest(registry.url)
            assert rest.register("a", '"int"')["id"] == 1
            cluster.crash(cluster.leader("_schemas"))
            assert rest.register("a", '"string"')["id"] == 2
        with pytest.raises(BrokerError, match="only inside"):
            _ = registry.url
        with pytest.raises(ConnectionError):
            rest.get("/subjects")
