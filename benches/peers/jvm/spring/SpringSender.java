import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;

/** {@code KafkaTemplate} with a callback on each send. acks=all and idempotence are its defaults. */
final class SpringSender {
    private static final int KEYS = 10_000;

    static void run(Trials.Trial trial, Stopwatch stopwatch) throws InterruptedException {
        var keys = new byte[KEYS][];
        var values = new byte[KEYS][];
        for (int index = 0; index < KEYS; index++) {
            var key = "user-%05d".formatted(index);
            var fields = "{\"id\":%d,\"user\":\"%s\",\"award\":7,\"price\":19.5,\"paid\":true,\"note\":\"".formatted(index, key);
            keys[index] = key.getBytes(UTF_8);
            values[index] = (fields + "x".repeat(98 - fields.length()) + "\"}").getBytes(UTF_8);
        }

        Map<String, Object> config = Map.of(
                "bootstrap.servers", trial.servers(),
                "batch.size", 256 * 1024,
                "enable.metrics.push", false,
                "send.buffer.bytes", -1);
        var factory = new DefaultKafkaProducerFactory<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        var template = new KafkaTemplate<>(factory);
        template.setMicrometerEnabled(false);
        for (long sent = 0; sent < trial.records(); sent++) {
            int index = (int) (sent % KEYS);
            template.send(trial.topic(), keys[index], values[index]).whenComplete((result, error) -> {
                if (error == null) {
                    stopwatch.count();
                }
            });
            if (sent == 0) {
                stopwatch.started.await();
            }
        }
        stopwatch.finished.await();
        factory.destroy();
    }
}
