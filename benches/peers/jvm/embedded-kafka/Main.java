import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.test.EmbeddedKafkaKraftBroker;

/**
 * Spring's embedded broker, on default settings. A trial is one test cycle. Stopping takes seconds, so {@code broker-start}
 * starts no cluster of its own, and answers with the start of the latest cycle.
 */
public final class Main {
    private static final int BROKERS = 3;

    private static long startNanos;

    public static void main(String[] args) {
        Trials.serve(trial -> new Trials.Outcome(1, (trial.mode().equals("test-cycle") ? timeTest(trial) : startNanos) / 1e9));
    }

    private static EmbeddedKafkaKraftBroker startCluster(int partitions) throws IOException {
        long start = System.nanoTime();
        var cluster = new EmbeddedKafkaKraftBroker(BROKERS, partitions);
        // After this time each follower sends UpdateRaftVoter. In Kafka 4.4's test kit that is refused, and the node dies.
        cluster.brokerProperty("controller.quorum.fetch.timeout.ms", "600000");
        cluster.afterPropertiesSet();
        for (var address : cluster.getBrokersAsString().split(",")) {
            askForMetadata(address);
        }
        startNanos = System.nanoTime() - start;
        return cluster;
    }

    /** On a bare socket, so that a client's start is not counted. */
    private static void askForMetadata(String address) throws IOException {
        final short metadata = 3;
        final short version = 4;
        final short noClientId = -1;
        final byte noAutoCreation = 0;
        var request = ByteBuffer.allocate(19).putInt(15).putShort(metadata).putShort(version).putInt(1)
                .putShort(noClientId).putInt(0).put(noAutoCreation);
        try (var socket = new Socket(Utils.getHost(address), Utils.getPort(address))) {
            socket.getOutputStream().write(request.array());
            var reply = new DataInputStream(socket.getInputStream());
            reply.readFully(new byte[reply.readInt()]);
        }
    }

    private static long timeTest(Trials.Trial trial) throws Exception {
        long start = System.nanoTime();
        var cluster = startCluster(trial.partitions());
        cluster.addTopics(trial.topic());
        Map<String, Object> config = Map.of(
                "bootstrap.servers", cluster.getBrokersAsString(), "group.id", trial.group(), "auto.offset.reset", "earliest");

        var handled = new CountDownLatch(1);
        var properties = new ContainerProperties(trial.topic());
        properties.setMessageListener((MessageListener<String, String>) record -> handled.countDown());
        var consumers = new DefaultKafkaConsumerFactory<>(config, new StringDeserializer(), new StringDeserializer());
        var container = new KafkaMessageListenerContainer<>(consumers, properties);
        container.start();
        var producers = new DefaultKafkaProducerFactory<>(config, new StringSerializer(), new StringSerializer());
        new KafkaTemplate<>(producers).send(trial.topic(), "key", "value").get();
        handled.await();

        // The container commits synchronously after each poll's records, and stop() waits for that.
        container.stop();
        producers.destroy();
        cluster.destroy();
        return System.nanoTime() - start;
    }
}
