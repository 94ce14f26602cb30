// Leads Java's transactional producer into errors, and prints what it makes of each.

import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

public class ProducerErrors {
    interface Action {
        void run() throws Exception;
    }

    static String address;

    public static void main(String[] arguments) throws Exception {
        address = arguments[0];
        try (var producer = producer("greedy", Integer.MAX_VALUE)) {
            report("excessive timeout", producer::initTransactions);
        }
        try (var old = begun("shared", 60_000); var successor = producer("shared", 60_000)) {
            send(old, "fenced");
            successor.initTransactions();
            report("fenced send", () -> send(old, "fenced"));
            report("fenced abort", old::abortTransaction);
            successor.beginTransaction();
            commit(successor, "successor");
        }
        try (var producer = begun("large", 60_000)) {
            send(producer, "aborted");
            report("large record", () -> send(producer, "x".repeat(5000)));
            report("commit after it", producer::commitTransaction);
            producer.abortTransaction();
            producer.beginTransaction();
            commit(producer, "after a large record");
        }
        try (var producer = begun("zombie", 60_000)) {
            send(producer, "aborted");
            var offsets = Map.of(new TopicPartition("t", 0), new OffsetAndMetadata(1));
            var member = new ConsumerGroupMetadata("g", 3, "gone", Optional.empty());
            report("zombie member", () -> producer.sendOffsetsToTransaction(offsets, member));
            producer.abortTransaction();
            producer.beginTransaction();
            commit(producer, "after a zombie");
        }
        try (var producer = begun("slow", 1000);
                var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            send(producer, "timed out");
            while (state(admin, "slow") != TransactionState.COMPLETE_ABORT) {
                Thread.sleep(50);
            }
            report("late commit", producer::commitTransaction);
        }
    }

    static Producer<String, String> producer(String id, int timeoutMs) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", address,
                "transactional.id", id,
                "transaction.timeout.ms", timeoutMs);
        return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    }

    static Producer<String, String> begun(String id, int timeoutMs) {
        var producer = producer(id, timeoutMs);
        producer.initTransactions();
        producer.beginTransaction();
        return producer;
    }

    static void send(Producer<String, String> producer, String value) throws Exception {
        producer.send(new ProducerRecord<>("t", value)).get();
    }

    static void commit(Producer<String, String> producer, String value) throws Exception {
        send(producer, value);
        producer.commitTransaction();
    }

    static TransactionState state(Admin admin, String id) throws Exception {
        return admin.describeTransactions(List.of(id)).description(id).get().state();
    }

    static void report(String name, Action action) {
        try {
            action.run();
            System.out.println(name + ": no error");
        } catch (Throwable error) {
            while (error.getCause() != null) {
                error = error.getCause();
            }
            System.out.println(name + ": " + error.getClass().getSimpleName());
        }
    }
}
