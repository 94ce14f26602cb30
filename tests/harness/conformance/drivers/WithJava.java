// Java's kafka-clients, in whichever release is on the class path.

import static java.lang.Integer.parseInt;

import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.Function;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.resource.*;
import org.apache.kafka.common.serialization.*;

@SuppressWarnings({"deprecation", "removal"}) // what both releases have
public class WithJava {
    static final String RATE = "producer_byte_rate";
    static String bootstrap;
    static Admin admin;

    public static void main(String[] arguments) throws IOException {
        bootstrap = arguments[0];
        admin = Admin.create(Map.of("bootstrap.servers", bootstrap));
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                var result = call(line.split(" "));
                var words = result instanceof Collection<?> many ? many
                        : result == null ? List.of() : List.of(result);
                System.out.println(String.join(" ", each(words, String::valueOf)));
            } catch (Exception error) {
                error.printStackTrace();
                System.out.println("error " + Errors.forException(error).code());
            }
        }
    }

    static Object call(String[] w) throws Exception {
        return switch (w[0]) {
            case "version" -> {
                var release = new Properties();
                release.load(Admin.class.getResourceAsStream("/kafka/kafka-version.properties"));
                yield release.get("version");
            }
            case "copy" -> copy(w[1], w[2], w[3], w[4], parseInt(w[5]));
            case "transact" -> transact(w[1]);
            case "cluster" -> {
                var found = admin.describeCluster();
                var words = each(found.nodes().get(), node -> node.host() + ":" + node.port());
                Collections.sort(words);
                words.add(0, found.clusterId().get() + " " + found.controller().get().id());
                yield words;
            }
            case "create_topic" -> admin.createTopics(List.of(
                    new NewTopic(w[1], parseInt(w[2]), Short.parseShort(w[3])))).all().get();
            case "grow_topic" -> admin.createPartitions(
                    Map.of(w[1], NewPartitions.increaseTo(parseInt(w[2])))).all().get();
            case "delete_topic" -> admin.deleteTopics(List.of(w[1])).all().get();
            case "topics" -> admin.listTopics().names().get();
            case "leaders" -> each(
                    only(admin.describeTopics(List.of(w[1])).allTopicNames()).partitions(),
                    partition -> partition.leader().id());
            case "config" -> only(admin.describeConfigs(List.of(resource(w[1], w[2]))).all())
                    .get(w[3]).value();
            case "set_config" -> admin.incrementalAlterConfigs(Map.of(
                    resource("TOPIC", w[1]),
                    List.of(new AlterConfigOp(
                            new ConfigEntry(w[2], w[3]), AlterConfigOp.OpType.SET)))).all().get();
            case "bounds" -> List.of(
                    offset(w[1], OffsetSpec.earliest()), offset(w[1], OffsetSpec.latest()));
            case "delete_records" -> admin.deleteRecords(
                    Map.of(first(w[1]), RecordsToDelete.beforeOffset(parseInt(w[2])))).all().get();
            case "reassign" -> admin.alterPartitionReassignments(Map.of(
                    first(w[1]),
                    Optional.of(new NewPartitionReassignment(
                            each(List.of(w).subList(2, w.length), Integer::valueOf))))).all().get();
            case "reassigning" -> each(
                    admin.listPartitionReassignments().reassignments().get().keySet(),
                    TopicPartition::topic);
            case "elect" -> admin.electLeaders(ElectionType.PREFERRED, Set.of(first(w[1])))
                    .all().get();
            case "log_size" -> only(admin.describeLogDirs(List.of(1)).descriptions().get(1))
                    .replicaInfos().get(first(w[1])).size();
            default -> callAboutClients(w);
        };
    }

    static Object callAboutClients(String[] w) throws Exception {
        return switch (w[0]) {
            case "groups" -> each(admin.listConsumerGroups().all().get(), each -> each.groupId());
            case "group" -> {
                var found = only(admin.describeConsumerGroups(List.of(w[1])).all());
                var words = each(found.members(), MemberDescription::clientId);
                words.add(0, found.state().toString());
                yield words;
            }
            case "offset" -> admin.listConsumerGroupOffsets(w[1]).partitionsToOffsetAndMetadata()
                    .get().get(first(w[2])).offset();
            case "set_offset" -> admin.alterConsumerGroupOffsets(
                    w[1], Map.of(first(w[2]), new OffsetAndMetadata(parseInt(w[3])))).all().get();
            case "delete_offset" -> admin.deleteConsumerGroupOffsets(w[1], Set.of(first(w[2])))
                    .all().get();
            case "expel" -> admin.removeMembersFromConsumerGroup(w[1],
                    new RemoveMembersFromConsumerGroupOptions(List.of(new MemberToRemove(w[2]))))
                    .all().get();
            case "delete_group" -> admin.deleteConsumerGroups(List.of(w[1])).all().get();
            case "create_acl" -> admin.createAcls(List.of(new AclBinding(pattern(w[1]),
                    new AccessControlEntry(w[2], "*", AclOperation.READ, AclPermissionType.ALLOW))))
                    .all().get();
            case "acl_users" -> principals(admin.describeAcls(aclsOf(w[1])).values());
            case "delete_acls" -> principals(admin.deleteAcls(List.of(aclsOf(w[1]))).all());
            case "set_quota" -> admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
                    new ClientQuotaEntity(Map.of("user", w[1])),
                    List.of(new ClientQuotaAlteration.Op(RATE, Double.valueOf(w[2]))))))
                    .all().get();
            case "quota" -> only(admin.describeClientQuotas(ClientQuotaFilter.containsOnly(
                    List.of(ClientQuotaFilterComponent.ofEntity("user", w[1])))).entities())
                    .get(RATE).longValue();
            case "set_password" -> admin.alterUserScramCredentials(List.of(
                    new UserScramCredentialUpsertion(w[1], new ScramCredentialInfo(
                            ScramMechanism.SCRAM_SHA_256, parseInt(w[2])), "secret"))).all().get();
            case "iterations" -> each(
                    only(admin.describeUserScramCredentials(List.of(w[1])).all()).credentialInfos(),
                    ScramCredentialInfo::iterations);
            case "transactions" -> each(
                    admin.listTransactions().all().get(), TransactionListing::transactionalId);
            case "transaction" -> only(admin.describeTransactions(List.of(w[1])).all()).state();
            case "sequences" -> each(
                    only(admin.describeProducers(List.of(first(w[1]))).all()).activeProducers(),
                    ProducerState::lastSequence);
            default -> throw new IllegalArgumentException(w[0]);
        };
    }

    static Void copy(String source, String target, String group, String codec, int count)
            throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "group.id", group,
                "auto.offset.reset", "earliest", "enable.auto.commit", false);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes);
                var producer = producer("compression.type", codec)) {
            consumer.subscribe(List.of(source));
            var receipts = new ArrayList<Future<?>>();
            while (receipts.size() < count) {
                for (var r : consumer.poll(Duration.ofSeconds(1))) {
                    receipts.add(producer.send(new ProducerRecord<>(
                            target, r.partition(), r.timestamp(), r.key(), r.value(),
                            r.headers())));
                }
            }
            for (var receipt : receipts) receipt.get();
            consumer.commitSync();
        }
        return null;
    }

    static Void transact(String topic) throws Exception {
        try (var producer = producer("transactional.id", topic)) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(topic, "aborted".getBytes())).get();
            producer.abortTransaction();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>(topic, "kept".getBytes()));
            producer.commitTransaction();
        }
        return null;
    }

    static Producer<byte[], byte[]> producer(String name, Object value) {
        var bytes = new ByteArraySerializer();
        return new KafkaProducer<>(
                Map.of("bootstrap.servers", bootstrap, name, value), bytes, bytes);
    }

    static long offset(String topic, OffsetSpec wanted) throws Exception {
        return only(admin.listOffsets(Map.of(first(topic), wanted)).all()).offset();
    }

    static List<String> principals(Future<Collection<AclBinding>> found) throws Exception {
        return each(found.get(), acl -> acl.entry().principal());
    }

    static TopicPartition first(String topic) {
        return new TopicPartition(topic, 0);
    }

    static ConfigResource resource(String kind, String name) {
        return new ConfigResource(ConfigResource.Type.valueOf(kind), name);
    }

    static ResourcePattern pattern(String topic) {
        return new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL);
    }

    static AclBindingFilter aclsOf(String topic) {
        return new AclBindingFilter(pattern(topic).toFilter(), AccessControlEntryFilter.ANY);
    }

    static <K, V> V only(Future<Map<K, V>> result) throws Exception {
        return result.get().values().iterator().next();
    }

    static <T, R> List<R> each(Collection<T> items, Function<T, R> change) {
        return new ArrayList<>(items.stream().map(change).toList());
    }
}
