import java.io.BufferedReader;
import java.io.InputStreamReader;
import tools.jackson.databind.json.JsonMapper;

/** The JVM peers. One process serves every trial, so it stays warm. benches/contenders.py describes the exchange. */
public final class Main {
    record Trial(String mode, String servers, String topic, int partitions, String group, long records, int concurrency) {}

    record Outcome(long records, double seconds) {}

    public static void main(String[] args) {
        var json = JsonMapper.shared();
        try (var lines = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line; (line = lines.readLine()) != null; ) {
                var trial = json.readValue(line, Trial.class);
                var stopwatch = new Stopwatch(trial.records());
                switch (trial.mode()) {
                    case "send" -> SpringSender.run(trial, stopwatch);
                    case "parallel-consumer" -> ParallelListener.run(trial, stopwatch);
                    default -> SpringListeners.run(trial, stopwatch);
                }
                System.gc();
                System.out.println(json.writeValueAsString(stopwatch.outcome()));
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1); // client threads would keep the JVM alive
        }
    }
}
