/** Spring Kafka. */
public final class Main {
    public static void main(String[] args) {
        Trials.serve((trial, stopwatch) -> {
            switch (trial.mode()) {
                case "send" -> SpringSender.run(trial, stopwatch);
                default -> SpringListeners.run(trial, stopwatch);
            }
        });
    }
}
