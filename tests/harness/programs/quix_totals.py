"""A Quix Streams application that writes orders in Avro, reads them, and writes their totals.

Arguments: bootstrap servers, the registry's URL, a name for its topics and its group, the orders'
schema, and the orders as JSON. It keeps its state in the current folder.
"""

import json
import sys

from quixstreams import Application
from quixstreams.models import SchemaRegistryClientConfig
from quixstreams.models.serializers.avro import AvroDeserializer, AvroSerializer

TOTAL = {"type": "record", "name": "Total", "fields": [{"name": "cents", "type": "long"}]}


def add_up(order, state):
    state.set("cents", cents := state.get("cents", 0) + order["cents"])
    return {"cents": cents}


def main(servers, url, name, schema, orders):
    registry = {"schema_registry_client_config": SchemaRegistryClientConfig(url=url)}
    application = Application(servers, consumer_group=name, auto_offset_reset="earliest")
    source = application.topic(
        f"{name}-orders",
        value_serializer=AvroSerializer(schema, **registry),
        value_deserializer=AvroDeserializer(**registry),
    )
    sink = application.topic(f"{name}-totals", value_serializer=AvroSerializer(TOTAL, **registry))
    with application.get_producer() as producer:
        for order in orders:
            message = source.serialize(key=b"ann", value=order)
            producer.produce(source.name, message.value, message.key)
    frame = application.dataframe(source).update(lambda order: print(json.dumps(order)))
    frame.apply(add_up, stateful=True).to_topic(sink)
    application.run(count=len(orders), timeout=60)


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(json.loads, sys.argv[4:]))
