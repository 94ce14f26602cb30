"""A member of a ZooKeeper-balanced group: `python balanced_member.py ZOOKEEPER TOPIC GROUP`.

It runs in pykafka's own environment. It prints each value that it has read and committed.
"""

import sys

from pykafka import KafkaClient

zookeeper, topic, group = sys.argv[1:]
client = KafkaClient(zookeeper_hosts=zookeeper)
consumer = client.topics[topic].get_balanced_consumer(
    group.encode(),
    zookeeper_connect=zookeeper,
    zookeeper_connection_timeout_ms=3000,
    rebalance_backoff_ms=500,
    rebalance_max_retries=20,
)
for message in consumer:
    consumer.commit_offsets()
    print(message.value.decode(), flush=True)
