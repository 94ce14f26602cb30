import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.connect.mirror.Heartbeat;
import org.apache.kafka.connect.mirror.RemoteClusterUtils;

/** Prints what MirrorMaker 2's client library learns about cluster A and a group from a target. */
public class RemoteOffsets {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> target = new HashMap<>(Map.of("bootstrap.servers", arguments[0]));
        Duration patience = Duration.ofSeconds(60);
        System.out.println("hops " + RemoteClusterUtils.replicationHops(target, "A"));

        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(target, bytes, bytes)) {
            var beats = List.of(new TopicPartition("A.heartbeats", 0));
            consumer.assign(beats);
            consumer.seekToBeginning(beats);
            var beat = Heartbeat.deserializeRecord(consumer.poll(patience).iterator().next());
            System.out.println("beat " + beat.sourceClusterAlias() + " " + beat.targetClusterAlias());
        }

        RemoteClusterUtils.translateOffsets(target, "A", arguments[1], patience)
            .forEach((partition, found) -> System.out.println(partition + " " + found.offset()));
    }
}
