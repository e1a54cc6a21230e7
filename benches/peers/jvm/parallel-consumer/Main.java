import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer in key order, with the 5 ms handler of listen-slow. */
public final class Main {
    public static void main(String[] args) {
        Trials.serve(Main::listen);
    }

    private static Trials.Outcome listen(Trials.Trial trial) throws InterruptedException {
        var stopwatch = new Stopwatch(trial.records());
        Map<String, Object> config = Map.of(
                "bootstrap.servers", trial.servers(),
                "group.id", trial.group(),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 10_000);
        var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        var options = ParallelConsumerOptions.<String, String>builder()
                .consumer(consumer)
                .ordering(ProcessingOrder.KEY)
                .maxConcurrency(trial.concurrency())
                // A fixed buffer: the default one starts small and grows over many seconds.
                .messageBufferSize(10 * trial.concurrency())
                .build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(trial.topic()));
        processor.poll(context -> {
            try {
                Thread.sleep(5);
            } catch (InterruptedException interrupted) {
                throw new IllegalStateException(interrupted);
            }
            stopwatch.count();
        });
        stopwatch.finished.await();
        processor.closeDrainFirst();
        return stopwatch.outcome();
    }
}
