import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Deserializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.support.Acknowledgment;
import org.springframework.kafka.support.serializer.JacksonJsonDeserializer;
import org.springframework.kafka.transaction.KafkaTransactionManager;

/** One {@code @KafkaListener} for each listen workload; the trial's mode is its id. */
@EnableKafka
public class SpringListeners {
    public record Invoice(long id, String user, int award, double price, boolean paid, String note) {}

    private static final String TOPIC = "#{@topic}";

    private final Stopwatch stopwatch;
    private final Consumer<byte[]> observer;
    private final SpringSender sender;
    private String output;

    SpringListeners(Stopwatch stopwatch, Consumer<byte[]> observer, SpringSender sender) {
        this.stopwatch = stopwatch;
        this.observer = observer;
        this.sender = sender;
    }

    // A ConsumerRecord argument is Spring's quickest path: it skips the conversion to a Message.
    @KafkaListener(id = "listen", idIsGroup = false, topics = TOPIC)
    public void listen(ConsumerRecord<byte[], byte[]> record) {
        stopwatch.count();
    }

    @KafkaListener(id = "listen-json", idIsGroup = false, topics = TOPIC)
    public void listenJson(ConsumerRecord<byte[], Invoice> record) {
        stopwatch.count();
    }

    @KafkaListener(id = "listen-manual", idIsGroup = false, topics = TOPIC)
    public void listenManual(ConsumerRecord<byte[], byte[]> record, Acknowledgment ack) {
        ack.acknowledge();
        stopwatch.count();
    }

    // The container commits when this returns, so the sends are confirmed first.
    @KafkaListener(id = "relay", idIsGroup = false, topics = TOPIC, batch = "true")
    public void relay(List<ConsumerRecord<byte[], byte[]>> records) {
        var sends = new ArrayList<CompletableFuture<?>>(records.size());
        for (var record : records) {
            stopwatch.count();
            sends.add(sender.template.send(output, record.key(), record.value()));
        }
        sender.template.flush();
        sends.forEach(CompletableFuture::join);
    }

    // A batch listener has a transaction for each poll, where a record listener would have one for each record.
    @KafkaListener(id = "exactly-once", idIsGroup = false, topics = TOPIC, batch = "true",
            properties = "isolation.level=read_committed")
    public void exactlyOnce(List<ConsumerRecord<byte[], byte[]>> records) {
        for (var record : records) {
            stopwatch.count();
            sender.template.send(output, record.key(), record.value());
        }
    }

    @KafkaListener(id = "latency", idIsGroup = false, topics = TOPIC, concurrency = "1")
    public void latency(ConsumerRecord<byte[], byte[]> record) {
        observer.accept(record.value());
        stopwatch.count();
    }

    private static Map<String, Object> consumerConfig(Trials.Trial trial) {
        var config = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", trial.servers(),
                "group.id", trial.group(),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "enable.metrics.push", false,
                "heartbeat.interval.ms", 100,
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1));
        config.putAll(trial.properties());
        return config;
    }

    private <V> ConcurrentKafkaListenerContainerFactory<byte[], V> containerFactory(
            Trials.Trial trial, Deserializer<V> values) {
        var factory = new ConcurrentKafkaListenerContainerFactory<byte[], V>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(consumerConfig(trial), new ByteArrayDeserializer(), values));
        int consumers = trial.concurrency() > 0 ? trial.concurrency() : Runtime.getRuntime().availableProcessors();
        factory.setConcurrency(Math.min(trial.partitions(), consumers));
        factory.setAutoStartup(false);
        var container = factory.getContainerProperties();
        container.setAckMode(switch (trial.mode()) {
            case "listen-manual" -> AckMode.MANUAL;
            // A poll brings only a record or two here, and a commit for each would swamp the broker.
            case "latency" -> AckMode.TIME;
            default -> AckMode.BATCH;
        });
        if (sender.factory.transactionCapable()) {
            container.setKafkaAwareTransactionManager(new KafkaTransactionManager<>(sender.factory));
        }
        // So that the consumers resume together.
        container.setPollTimeoutWhilePaused(Duration.ofMillis(5));
        container.setAckTime(100);
        container.setSyncCommits(false);
        container.setMicrometerEnabled(false);
        return factory;
    }

    static Trials.Outcome run(Trials.Trial trial) throws InterruptedException {
        var stopwatch = new Stopwatch(trial.records());
        // The sender makes no producer until a listener sends.
        try (var sender = new SpringSender(trial, SpringSender.forThroughput(trial));
                var context = new AnnotationConfigApplicationContext()) {
            new SpringListeners(stopwatch, value -> {}, sender).start(trial, context);
            stopwatch.finished.await();
        }
        return stopwatch.outcome();
    }

    /** Starts the listener of the trial's mode. Closing the context stops it. */
    void start(Trials.Trial trial, AnnotationConfigApplicationContext context) throws InterruptedException {
        Deserializer<?> values = trial.mode().equals("listen-json")
                ? new JacksonJsonDeserializer<>(Invoice.class, false)
                : new ByteArrayDeserializer();
        output = trial.group() + "-out";
        context.registerBean("topic", String.class, trial::topic);
        context.registerBean("kafkaListenerContainerFactory", ConcurrentKafkaListenerContainerFactory.class,
                () -> containerFactory(trial, values));
        context.registerBean(SpringListeners.class, () -> this);
        context.refresh();

        var container = (ConcurrentMessageListenerContainer<?, ?>)
                context.getBean(KafkaListenerEndpointRegistry.class).getListenerContainer(trial.mode());
        // Paused until every consumer has its share, so that no rebalance falls into the timed part.
        container.pause();
        container.start();
        while (!isBalanced(container)) {
            Thread.sleep(10);
        }
        container.resume();
    }

    private static boolean isBalanced(ConcurrentMessageListenerContainer<?, ?> container) {
        return container.getContainers().stream()
                .map(consumer -> consumer.getAssignedPartitions())
                .allMatch(partitions -> partitions != null && !partitions.isEmpty());
    }
}
