import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.stream.LongStream;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;

/** The workloads that send at a steady rate. Their outcome's seconds are the 99th percentile of a delay. */
final class SpringLatency {
    /** From a send to its listener. Each value starts with the moment at which it was sent. */
    static Trials.Outcome toListener(Trials.Trial trial) throws InterruptedException {
        var stopwatch = new Stopwatch(trial.records());
        var delays = LongStream.builder();
        try (var context = new AnnotationConfigApplicationContext();
                var sender = new SpringSender(trial, Map.of("linger.ms", 0))) {
            new SpringListeners(stopwatch, value -> delays.add(System.nanoTime() - ByteBuffer.wrap(value).getLong()), sender)
                    .start(trial, context);
            sendSteadily(trial, 10_000, stopwatch, record -> {
                ByteBuffer.wrap(record.value()).putLong(System.nanoTime());
                sender.template.send(record);
            });
        }
        return outcome(stopwatch, delays);
    }

    /** From a send to its acknowledgment. */
    static Trials.Outcome toAcknowledgment(Trials.Trial trial) throws InterruptedException {
        var stopwatch = new Stopwatch(trial.records());
        var delays = LongStream.builder();
        try (var sender = new SpringSender(trial, Map.of())) {
            sendSteadily(trial, 2_000, stopwatch, record -> {
                long sent = System.nanoTime();
                sender.template.send(record).thenRun(() -> {
                    synchronized (delays) {
                        delays.add(System.nanoTime() - sent);
                    }
                    stopwatch.count();
                });
            });
        }
        return outcome(stopwatch, delays);
    }

    /** Returns once every record has been counted. */
    private static void sendSteadily(Trials.Trial trial, int perSecond, Stopwatch stopwatch,
            Consumer<ProducerRecord<byte[], byte[]>> send) throws InterruptedException {
        var samples = new Samples(trial);
        long due = 0;
        for (int number = 0; number < trial.records(); number++) {
            send.accept(samples.record(number));
            if (number == 0) {
                stopwatch.started.await();
                due = System.nanoTime();
            }
            due += 1_000_000_000 / perSecond;
            LockSupport.parkNanos(due - System.nanoTime());
        }
        stopwatch.finished.await();
    }

    /** Leaves out the first quarter of the records. */
    private static Trials.Outcome outcome(Stopwatch stopwatch, LongStream.Builder delays) {
        long records = stopwatch.outcome().records();
        var steady = delays.build().skip(records / 4).sorted().toArray();
        return new Trials.Outcome(records, steady[steady.length * 99 / 100] / 1e9);
    }
}
