package kitchen;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.config.KafkaListenerEndpointRegistry;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.requestreply.ReplyingKafkaTemplate;
import org.springframework.kafka.support.serializer.JacksonJsonDeserializer;
import org.springframework.kafka.support.serializer.JacksonJsonSerializer;
import org.springframework.util.backoff.FixedBackOff;

/** An ordinary Spring Kafka service. It obeys one command a line, and prints what its listeners receive. */
@Configuration
@EnableKafka
@Import({Listeners.class, Events.class})
public class Application {
    private static final String SERVERS = System.getProperty("servers");
    private static final String PREFIX = System.getProperty("prefix");

    /** An order goes by an alias, and a cancellation by the name of its class. */
    private static final String TYPE_MAPPING = "order:kitchen.Events$Order";

    private static <V> DefaultKafkaProducerFactory<String, V> producers(Serializer<V> values) {
        Map<String, Object> settings = Map.of("bootstrap.servers", SERVERS, "spring.json.type.mapping", TYPE_MAPPING);
        return new DefaultKafkaProducerFactory<>(settings, new StringSerializer(), values);
    }

    private static <V> ConcurrentKafkaListenerContainerFactory<String, V> containers(Deserializer<V> values) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", SERVERS,
                "auto.offset.reset", "earliest",
                "spring.json.type.mapping", TYPE_MAPPING,
                "spring.json.trusted.packages", "kitchen");
        var factory = new ConcurrentKafkaListenerContainerFactory<String, V>();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings, new StringDeserializer(), values));
        return factory;
    }

    @Bean
    KafkaTemplate<String, String> text() {
        return new KafkaTemplate<>(producers(new StringSerializer()));
    }

    @Bean
    KafkaTemplate<String, Object> json() {
        return new KafkaTemplate<>(producers(new JacksonJsonSerializer<>()));
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory() {
        var factory = containers(new StringDeserializer());
        factory.setReplyTemplate(text());
        var deadLetters = new DeadLetterPublishingRecoverer(text());
        factory.setCommonErrorHandler(new DefaultErrorHandler(deadLetters, new FixedBackOff(0, 0)));
        return factory;
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<String, Object> jsonContainers() {
        return containers(new JacksonJsonDeserializer<>());
    }

    @Bean
    ReplyingKafkaTemplate<String, String, String> requests() {
        var replies = containers(new StringDeserializer()).createContainer(PREFIX + "-spring-replies");
        replies.getContainerProperties().setGroupId(PREFIX + "-spring-replies");
        var template = new ReplyingKafkaTemplate<>(producers(new StringSerializer()), replies);
        template.setDefaultReplyTimeout(Duration.ofSeconds(60));
        return template;
    }

    public static void main(String[] arguments) throws Exception {
        try (var context = new AnnotationConfigApplicationContext(Application.class);
                var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            var application = context.getBean(Application.class);
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                application.obey(line.split(" "), context.getBean(KafkaListenerEndpointRegistry.class));
            }
        }
    }

    private void obey(String[] words, KafkaListenerEndpointRegistry listeners) throws Exception {
        switch (words[0]) {
            case "order" -> json().send(PREFIX + "-to-rust", words[1], new Events.Order(words[2], 2)).get();
            case "cancel" -> json().send(PREFIX + "-to-rust", words[1], new Events.Cancel(words[2])).get();
            case "ask" -> {
                var reply = requests().sendAndReceive(new ProducerRecord<>(PREFIX + "-ask-rust", words[1]));
                System.out.println("answer " + reply.get().value());
            }
            case "start" -> listeners.getListenerContainer(words[1]).start();
            case "stop" -> listeners.getListenerContainer(words[1]).stop();
            default -> throw new IllegalArgumentException("no such command: " + words[0]);
        }
    }
}
