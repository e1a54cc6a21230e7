import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;

/** Counts records, and times them from the first to the last. */
final class Stopwatch {
    final CountDownLatch started = new CountDownLatch(1);
    final CountDownLatch finished = new CountDownLatch(1);
    private final long expected;
    private final AtomicLong seen = new AtomicLong();
    private volatile long firstNanos;
    private volatile long lastNanos;

    Stopwatch(long expected) {
        this.expected = expected;
    }

    void count() {
        long now = seen.incrementAndGet();
        if (now == 1) {
            firstNanos = System.nanoTime();
            started.countDown();
        }
        if (now == expected) {
            lastNanos = System.nanoTime();
            finished.countDown();
        }
    }

    Trials.Outcome outcome() {
        return new Trials.Outcome(seen.get(), (lastNanos - firstNanos) / 1e9);
    }
}
