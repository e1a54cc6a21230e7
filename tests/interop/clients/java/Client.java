import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.errors.WakeupException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Apache Kafka's own client. The {@code client} script describes the arguments. */
public final class Client {
    private Client() {}

    public static void main(String[] args) throws Exception {
        if (args[0].equals("produce")) {
            produce(args[1], args[2]);
        } else {
            consume(args[1], args[2], args[3], args[4]);
        }
    }

    private static void produce(String servers, String topic)
            throws IOException, InterruptedException, ExecutionException {
        Map<String, Object> config = Map.of("bootstrap.servers", servers, "compression.type", "snappy");
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        List<Future<RecordMetadata>> sends = new ArrayList<>();
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] keyAndValue = line.split(" ", 2);
                sends.add(producer.send(new ProducerRecord<>(topic, keyAndValue[0], keyAndValue[1])));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    private static void consume(String servers, String topic, String group, String protocol) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", servers,
                "group.id", group,
                "group.protocol", protocol,
                "auto.offset.reset", "earliest");
        var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        var closed = new CountDownLatch(1);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            consumer.wakeup();
            try {
                closed.await();
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        }));
        try (consumer) {
            consumer.subscribe(List.of(topic));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(
                            record.partition() + " " + record.offset() + " " + record.key() + " " + record.value());
                }
            }
        } catch (WakeupException stopped) {
            System.out.flush();
        } finally {
            closed.countDown();
        }
    }
}
