import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java twin of sharing.py's Sharer. It runs until a line comes on its standard input. */
public class SharingConsumer implements ConsumerRebalanceListener {
    static Path claims;

    public static void main(String[] args) throws IOException {
        claims = Path.of(args[2]);
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0],
            "group.id", args[1],
            "group.protocol", "consumer",
            "client.rack", args[3],
            "auto.offset.reset", "earliest");
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(args[1]), new SharingConsumer());
            while (System.in.available() == 0) {
                consumer.poll(Duration.ofMillis(50)).forEach(r -> System.out.println(r.value()));
            }
        }
    }

    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        for (var partition : partitions) {
            try {
                Files.writeString(claim(partition), "java", StandardOpenOption.CREATE_NEW);
            } catch (IOException ownedTwice) {
                ownedTwice.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        }
    }

    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> claim(partition).toFile().delete());
    }

    static Path claim(TopicPartition partition) {
        return claims.resolve(partition.toString());
    }
}
