import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer in key order, with the 5 ms handler of listen-slow. */
final class ParallelListener {
    static void run(Main.Trial trial, Stopwatch stopwatch) throws InterruptedException {
        var consumer = new KafkaConsumer<>(SpringListeners.consumerConfig(trial), new StringDeserializer(), new StringDeserializer());
        var options = ParallelConsumerOptions.<String, String>builder()
                .consumer(consumer)
                .ordering(ProcessingOrder.KEY)
                .maxConcurrency(trial.concurrency())
                // A fixed buffer: the default one starts small and grows over many seconds.
                .messageBufferSize(10 * trial.concurrency())
                // That check reaches into a class which kafka-clients 4 has renamed.
                .ignoreReflectiveAccessExceptionsForAutoCommitDisabledCheck(true)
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
    }
}
