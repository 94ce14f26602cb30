"""confluent-kafka, which is librdkafka."""

import sys
from contextlib import closing

import confluent_kafka
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition, admin

from tests.harness.conformance.drivers.lines import serve


def only(futures):
    [future] = futures.values()
    return future.result()


def check(error):
    if error:
        raise KafkaException(error)


def acl(kind, topic, user):
    pattern = admin.ResourceType.TOPIC, topic, admin.ResourcePatternType.LITERAL
    return kind(*pattern, user, "*", admin.AclOperation.READ, admin.AclPermissionType.ALLOW)


class Driver:
    def __init__(self, bootstrap):
        self._common = {"bootstrap.servers": bootstrap}
        # A failed test shows the trace, which tells a request never sent from one never answered.
        self._admin = admin.AdminClient(self._common | {"debug": "admin,metadata,protocol"})

    def version(self):
        return [confluent_kafka.__version__]

    def copy(self, source, target, group, codec, count):
        settings = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        with (
            closing(confluent_kafka.Consumer(self._common | settings)) as consumer,
            closing(confluent_kafka.Producer(self._common | {"compression.type": codec})) as writer,
        ):
            consumer.subscribe([source])
            for read in consumer.consume(count, 60):
                check(read.error())
                rest = {"timestamp": read.timestamp()[1], "headers": read.headers()}
                writer.produce(target, read.value(), read.key(), read.partition(), **rest)
            writer.flush()
            consumer.commit(asynchronous=False)

    def transact(self, topic):
        with closing(confluent_kafka.Producer(self._common | {"transactional.id": topic})) as each:
            each.init_transactions()
            each.list_topics(topic)  # or the first record waits for a periodic leader query
            ends = {b"aborted": each.abort_transaction, b"kept": each.commit_transaction}
            for value, end in ends.items():
                each.begin_transaction()
                each.produce(topic, value)
                each.flush()
                end()

    def cluster(self):
        found = self._admin.describe_cluster().result()
        addresses = sorted(f"{node.host}:{node.port}" for node in found.nodes)
        return [found.cluster_id, found.controller.id, *addresses]

    def create_topic(self, topic, partitions, replicas):
        only(self._admin.create_topics([admin.NewTopic(topic, partitions, replicas)]))

    def grow_topic(self, topic, partitions):
        only(self._admin.create_partitions([admin.NewPartitions(topic, partitions)]))

    def delete_topic(self, topic):
        only(self._admin.delete_topics([topic]))

    def topics(self):
        return self._admin.list_topics().topics

    def leaders(self, topic):
        found = only(self._admin.describe_topics(confluent_kafka.TopicCollection([topic])))
        return [p.leader.id for p in sorted(found.partitions, key=lambda p: p.id)]

    def config(self, kind, resource, name):
        found = only(self._admin.describe_configs([admin.ConfigResource(kind, str(resource))]))
        return [found[name].value]

    def set_config(self, topic, name, value):
        entry = admin.ConfigEntry(
            name, str(value), incremental_operation=admin.AlterConfigOpType.SET
        )
        resource = admin.ConfigResource("TOPIC", topic, incremental_configs=[entry])
        only(self._admin.incremental_alter_configs([resource]))

    def bounds(self, topic):
        ends = admin.OffsetSpec.earliest(), admin.OffsetSpec.latest()
        return [only(self._admin.list_offsets({TopicPartition(topic, 0): e})).offset for e in ends]

    def delete_records(self, topic, offset):
        # By default the client gives up just as the broker does, and hides the broker's answer.
        only(self._admin.delete_records([TopicPartition(topic, 0, offset)], operation_timeout=30))

    def groups(self):
        return [group.group_id for group in self._admin.list_consumer_groups().result().valid]

    def group(self, group):
        found = only(self._admin.describe_consumer_groups([group]))
        return [found.state.name.title(), *(member.client_id for member in found.members)]

    def offset(self, group, topic):
        found = only(self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        return [each.offset for each in found.topic_partitions if each.topic == topic]

    def set_offset(self, group, topic, offset):
        offsets = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])
        check(only(self._admin.alter_consumer_group_offsets([offsets])).topic_partitions[0].error)

    def delete_group(self, group):
        only(self._admin.delete_consumer_groups([group]))

    def create_acl(self, topic, user):
        only(self._admin.create_acls([acl(admin.AclBinding, topic, user)]))

    def acl_users(self, topic):
        found = self._admin.describe_acls(acl(admin.AclBindingFilter, topic, None)).result()
        return [each.principal for each in found]

    def delete_acls(self, topic):
        deleted = only(self._admin.delete_acls([acl(admin.AclBindingFilter, topic, None)]))
        return [each.principal for each in deleted]

    def elect(self, topic):
        preferred = confluent_kafka.ElectionType.PREFERRED
        [error] = self._admin.elect_leaders(preferred, [TopicPartition(topic, 0)]).result().values()
        check(error)

    def set_password(self, user, iterations):
        kind = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_256, iterations)
        change = admin.UserScramCredentialUpsertion(user, kind, b"secret")
        only(self._admin.alter_user_scram_credentials([change]))

    def iterations(self, user):
        found = only(self._admin.describe_user_scram_credentials([user]))
        return [credential.iterations for credential in found.scram_credential_infos]


def code_of(error):
    return error.args[0].code() if isinstance(error, KafkaException) else None


if __name__ == "__main__":
    serve(Driver(sys.argv[1]), code_of)
