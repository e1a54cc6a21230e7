package kitchen;

import static org.springframework.kafka.support.KafkaHeaders.DLT_EXCEPTION_MESSAGE;
import static org.springframework.kafka.support.KafkaHeaders.DLT_ORIGINAL_CONSUMER_GROUP;
import static org.springframework.kafka.support.KafkaHeaders.DLT_ORIGINAL_OFFSET;
import static org.springframework.kafka.support.KafkaHeaders.DLT_ORIGINAL_PARTITION;
import static org.springframework.kafka.support.KafkaHeaders.DLT_ORIGINAL_TOPIC;

import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.handler.annotation.SendTo;

/** The listeners whose values are text. */
public class Listeners {
    @KafkaListener(topics = "${prefix}-spring-fails", groupId = "${prefix}-spring")
    public void fail(String dish) {
        throw new IllegalStateException("out of " + dish);
    }

    @KafkaListener(topics = "${prefix}-rust-fails-dlt", groupId = "${prefix}-spring-dlt")
    public void onDeadLetter(
            String value,
            @Header(DLT_ORIGINAL_TOPIC) String topic,
            @Header(DLT_ORIGINAL_PARTITION) int partition,
            @Header(DLT_ORIGINAL_OFFSET) long offset,
            @Header(DLT_ORIGINAL_CONSUMER_GROUP) String group,
            @Header(DLT_EXCEPTION_MESSAGE) String message) {
        System.out.printf("dead %s from %s-%d@%d in %s: %s%n", value, topic, partition, offset, group, message);
    }

    @KafkaListener(topics = "${prefix}-ask-spring", groupId = "${prefix}-answers")
    @SendTo
    public String answer(String question) {
        return question + " from Spring";
    }

    @KafkaListener(id = "shared", topics = "${prefix}-shared", groupId = "${prefix}-shared")
    public void share(String value) {
        System.out.println("shared " + value);
    }
}
