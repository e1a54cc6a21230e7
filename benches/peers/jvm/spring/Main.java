/** Spring Kafka. */
public final class Main {
    public static void main(String[] args) {
        Trials.serve(trial -> switch (trial.mode()) {
            case "send" -> SpringSender.withCallbacks(trial);
            case "send-await" -> SpringSender.awaited(trial);
            case "transactions" -> SpringSender.inTransactions(trial);
            case "latency" -> SpringLatency.toListener(trial);
            case "steady" -> SpringLatency.toAcknowledgment(trial);
            default -> SpringListeners.run(trial);
        });
    }
}
