import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import tools.jackson.databind.json.JsonMapper;

/** The exchange that benches/contenders.py describes. One process serves every trial, so it stays warm. */
final class Trials {
    record Trial(String mode, String servers, String topic, int partitions, String group, long records, int concurrency,
            int size, int keys, boolean headers, Map<String, String> properties) {}

    record Outcome(long records, double seconds) {}

    interface Peer {
        Outcome run(Trial trial) throws Exception;
    }

    static void serve(Peer peer) {
        var json = JsonMapper.shared();
        var replies = System.out;
        System.setOut(System.err); // Kafka's storage formatter prints there
        try (var lines = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line; (line = lines.readLine()) != null; ) {
                var outcome = peer.run(json.readValue(line, Trial.class));
                System.gc();
                replies.println(json.writeValueAsString(outcome));
            }
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1); // client threads would keep the JVM alive
        }
    }
}
