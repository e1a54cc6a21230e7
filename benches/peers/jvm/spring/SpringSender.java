import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;

/** A {@code KafkaTemplate}, and the workloads that only send. acks=all and idempotence are its defaults. */
final class SpringSender implements AutoCloseable {
    final KafkaTemplate<byte[], byte[]> template;
    final DefaultKafkaProducerFactory<byte[], byte[]> factory;

    /** The trial's own properties overrule the tuning. */
    SpringSender(Trials.Trial trial, Map<String, Object> tuning) {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", trial.servers(), "enable.metrics.push", false));
        config.putAll(tuning);
        config.putAll(trial.properties());
        factory = new DefaultKafkaProducerFactory<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        template = new KafkaTemplate<>(factory);
        template.setMicrometerEnabled(false);
    }

    @Override
    public void close() {
        factory.destroy();
    }

    static Map<String, Object> forThroughput(Trials.Trial trial) {
        // Each partition takes a whole batch out of the 32 MiB buffer.
        int batchBytes = trial.partitions() > 100 ? 16 * 1024 : 256 * 1024;
        var tuning = new HashMap<String, Object>(Map.of("batch.size", batchBytes, "send.buffer.bytes", -1));
        if (trial.mode().equals("exactly-once")) {
            tuning.putAll(forTransactions(trial));
        }
        return tuning;
    }

    private static Map<String, Object> forTransactions(Trials.Trial trial) {
        // A transaction that follows closely on another is told to try again.
        return Map.of("transactional.id", trial.group(), "retry.backoff.ms", 1);
    }

    static Trials.Outcome withCallbacks(Trials.Trial trial) throws InterruptedException {
        var samples = new Samples(trial);
        var stopwatch = new Stopwatch(trial.records());
        try (var sender = new SpringSender(trial, forThroughput(trial))) {
            for (int number = 0; number < trial.records(); number++) {
                sender.template.send(samples.record(number)).whenComplete((result, error) -> {
                    if (error == null) {
                        stopwatch.count();
                    }
                });
                if (number == 0) {
                    stopwatch.started.await();
                }
            }
            stopwatch.finished.await();
        }
        return stopwatch.outcome();
    }

    static Trials.Outcome awaited(Trials.Trial trial) throws InterruptedException, ExecutionException {
        var samples = new Samples(trial);
        var stopwatch = new Stopwatch(trial.records());
        try (var sender = new SpringSender(trial, Map.of())) {
            for (int number = 0; number < trial.records(); number++) {
                sender.template.send(samples.record(number)).get();
                stopwatch.count();
            }
        }
        return stopwatch.outcome();
    }

    static Trials.Outcome inTransactions(Trials.Trial trial) {
        var samples = new Samples(trial);
        var stopwatch = new Stopwatch(trial.records());
        var tuning = new HashMap<>(forTransactions(trial));
        tuning.put("linger.ms", 0);
        try (var sender = new SpringSender(trial, tuning)) {
            for (int number = 0; number < trial.records(); number++) {
                var record = samples.record(number);
                sender.template.executeInTransaction(transaction -> transaction.send(record));
                stopwatch.count();
            }
        }
        return stopwatch.outcome();
    }
}
