import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;

/** The time from a send to its listener, at a steady rate. Each value starts with the moment at which it was sent. */
final class SpringLatency {
    /** 10,000 records a second. */
    private static final long INTERVAL_NANOS = 100_000;

    /** Its outcome's seconds are the 99th percentile, without the first quarter of the records. */
    static Trials.Outcome run(Trials.Trial trial) throws InterruptedException {
        var samples = new Samples(trial);
        var stopwatch = new Stopwatch(trial.records());
        var delays = LongStream.builder();
        try (var context = new AnnotationConfigApplicationContext();
                var sender = new SpringSender(trial, Map.of("linger.ms", 0))) {
            new SpringListeners(stopwatch, value -> delays.add(System.nanoTime() - ByteBuffer.wrap(value).getLong()))
                    .start(trial, context);
            long due = 0;
            for (int number = 0; number < trial.records(); number++) {
                var record = samples.record(number);
                ByteBuffer.wrap(record.value()).putLong(System.nanoTime());
                sender.template.send(record);
                if (number == 0) {
                    stopwatch.started.await();
                    due = System.nanoTime();
                }
                due += INTERVAL_NANOS;
                LockSupport.parkNanos(due - System.nanoTime());
            }
            stopwatch.finished.await();
        }
        var steady = delays.build().skip(trial.records() / 4).sorted().toArray();
        return new Trials.Outcome(stopwatch.outcome().records(), steady[steady.length * 99 / 100] / 1e9);
    }
}
