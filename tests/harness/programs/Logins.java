import java.io.FileReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** TOPIC FILE...: with each file of properties, adds a record and prints how many it can read. */
public class Logins {
    public static void main(String[] args) throws Exception {
        for (String file : List.of(args).subList(1, args.length)) {
            var properties = new Properties();
            properties.load(new FileReader(file));
            try {
                System.out.println("read " + read(properties, args[0], write(properties, args[0])));
            } catch (ExecutionException error) {
                System.out.println(error.getCause().getClass().getSimpleName());
            }
        }
    }

    static long write(Properties properties, String topic) throws Exception {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(properties, text, text)) {
            return producer.send(new ProducerRecord<>(topic, "x".repeat(50_000))).get().offset();
        }
    }

    static int read(Properties properties, String topic, long last) {
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(properties, text, text)) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            int count = 0;
            while (consumer.position(partition) <= last) {
                count += consumer.poll(Duration.ofSeconds(1)).count();
            }
            return count;
        }
    }
}
