//! The ceiling of `listen-slow`: `concurrency` tasks that call its handler back to back, with no Kafka.

use tokio::task::JoinSet;
use trial::{Stopwatch, serve, slow_work};

fn main() -> anyhow::Result<()> {
    serve(async |trial| {
        let stopwatch = Stopwatch::new(trial.records);
        let calls_each = trial.records / trial.concurrency as u64;
        let lane = |_| async move {
            for _ in 0..calls_each {
                slow_work().await;
                stopwatch.count();
            }
        };
        (0..trial.concurrency).map(lane).collect::<JoinSet<()>>().join_all().await;
        Ok(stopwatch.outcome())
    })
}
