import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;

/** The same records as the Rust programs send, made before the clock starts. */
final class Samples {
    private static final int POOL_VALUES = 10_000;
    private static final int POOL_BYTES = 16 << 20;
    private static final List<Header> HEADERS = List.of(
            new RecordHeader("tenant", "north".getBytes(UTF_8)),
            new RecordHeader("content-type", "application/json".getBytes(UTF_8)),
            new RecordHeader("request-id", "4bf92f3577b34da6a3ce929d0e0e4736".getBytes(UTF_8)));

    private final Trials.Trial trial;
    private final byte[][] keys;
    private final byte[][] values;

    Samples(Trials.Trial trial) {
        this.trial = trial;
        keys = IntStream.range(0, trial.keys()).mapToObj(index -> key(index).getBytes(UTF_8)).toArray(byte[][]::new);
        values = IntStream.range(0, Math.min(POOL_VALUES, POOL_BYTES / trial.size()))
                .mapToObj(index -> value(index, trial.size()).getBytes(UTF_8))
                .toArray(byte[][]::new);
    }

    ProducerRecord<byte[], byte[]> record(int number) {
        var headers = trial.headers() ? HEADERS : null;
        return new ProducerRecord<>(trial.topic(), null, keys[number % keys.length], values[number % values.length], headers);
    }

    private static String key(int index) {
        return "user-%05d".formatted(index);
    }

    private static String value(int index, int size) {
        var fields = "{\"id\":%d,\"user\":\"%s\",\"award\":7,\"price\":19.5,\"paid\":true,\"note\":\"".formatted(index, key(index));
        int padding = size - fields.length() - 2;
        return padding >= 0 ? fields + "x".repeat(padding) + "\"}" : ("%0" + size + "d").formatted(index);
    }
}
