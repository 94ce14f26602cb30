// A Kafka Streams application that numbers the records of each value, exactly once. It uses a
// repartition topic and a changelog on the way from NAME-words to NAME-counts.

import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

public class RunningCount {
    public static void main(String[] arguments) {
        var name = arguments[2];
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("state.dir", arguments[1]);
        settings.put("application.id", name);
        settings.put("group.instance.id", "only");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);

        var builder = new StreamsBuilder();
        builder.<String, String>stream(name + "-words")
                .groupBy((key, word) -> word)
                .count(Materialized.as(Stores.inMemoryKeyValueStore("seen")))
                .toStream()
                .mapValues((word, count) -> word + " " + count)
                .to(name + "-counts");
        new KafkaStreams(builder.build(), settings).start();
    }
}
