import java.io.IOException;
import java.io.StringReader;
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

/**
 * Takes a topic, then pairs of a name and the text of client properties. With each, it writes the name to the topic
 * and reads it back, and prints the name with "ok" or the class of what stopped it.
 */
public final class RoundTrip {
    private RoundTrip() {}

    public static void main(String[] args) throws IOException, InterruptedException {
        for (int at = 1; at < args.length; at += 2) {
            var config = new Properties();
            config.load(new StringReader(args[at + 1]));
            String outcome;
            try {
                String read = read(config, args[0], write(config, args[0], args[at]));
                outcome = read.equals(args[at]) ? "ok" : "read " + read;
            } catch (ExecutionException failure) {
                outcome = failure.getCause().getClass().getSimpleName();
            }
            System.out.println(args[at] + ": " + outcome);
        }
    }

    private static long write(Properties config, String topic, String value)
            throws ExecutionException, InterruptedException {
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            return producer.send(new ProducerRecord<>(topic, value)).get().offset();
        }
    }

    private static String read(Properties config, String topic, long offset) {
        // Closing waits for the fetch in flight.
        config.setProperty("fetch.max.wait.ms", "10");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            var records = consumer.poll(Duration.ofSeconds(30));
            return records.isEmpty() ? "nothing" : records.iterator().next().value();
        }
    }
}
