import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** Counts the words of the topic "lines" into "counts", until it is killed. Takes the servers and a state folder. */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] args) {
        var config = new Properties();
        config.setProperty("bootstrap.servers", args[0]);
        config.setProperty("state.dir", args[1]);
        config.setProperty("application.id", "word-count");
        config.setProperty("processing.guarantee", "exactly_once_v2");
        // Every step of a count is published, so that a repeated or a lost one shows.
        config.setProperty("statestore.cache.max.bytes", "0");
        // A restart takes the killed process's place without waiting for its session to end.
        config.setProperty("group.instance.id", "only");

        var text = Serdes.String();
        var topology = new StreamsBuilder();
        topology.stream("lines", Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(text, text))
                .count()
                .toStream()
                .mapValues(count -> Long.toString(count))
                .to("counts", Produced.with(text, text));
        new KafkaStreams(topology.build(), config).start();
    }
}
