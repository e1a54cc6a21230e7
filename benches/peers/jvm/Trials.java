import java.io.BufferedReader;
import java.io.InputStreamReader;
import tools.jackson.databind.json.JsonMapper;

/** The exchange that benches/contenders.py describes. One process serves every trial, so it stays warm. */
final class Trials {
    record Trial(String mode, String servers, String topic, int partitions, String group, long records, int concurrency) {}

    record Outcome(long records, double seconds) {}

    interface Peer {
        void run(Trial trial, Stopwatch stopwatch) throws Exception;
    }

    static void serve(Peer peer) {
        var json = JsonMapper.shared();
        try (var lines = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line; (line = lines.readLine()) != null; ) {
                var trial = json.readValue(line, Trial.class);
                var stopwatch = new Stopwatch(trial.records());
                peer.run(trial, stopwatch);
                System.gc();
                System.out.println(json.writeValueAsString(stopwatch.outcome()));
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1); // client threads would keep the JVM alive
        }
    }
}
