package kitchen;

import org.springframework.kafka.annotation.KafkaHandler;
import org.springframework.kafka.annotation.KafkaListener;

/** Spring picks the method by the record's type header. */
@KafkaListener(topics = "${prefix}-to-spring", groupId = "${prefix}-events", containerFactory = "jsonContainers")
public class Events {
    public record Order(String dish, int portions) {}

    public record Cancel(String reason) {}

    @KafkaHandler
    public void onOrder(Order order) {
        System.out.println("event " + order);
    }

    @KafkaHandler
    public void onCancel(Cancel cancel) {
        System.out.println("event " + cancel);
    }
}
