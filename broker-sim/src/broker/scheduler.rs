//! A broker's background tasks: ISR changes, flushing, retention and compaction.

use std::sync::Arc;
use std::time::Duration;

use super::{Broker, ChangeScope};

/// Sends the leaders' ISR proposals to the controller, in batches.
pub(super) async fn propose_isr_changes(broker: Arc<Broker>) {
    let host = broker.replicas.host();
    loop {
        host.has_proposals.notified().await;
        let proposals = std::mem::take(&mut *host.proposals.lock());
        let accepted = broker.control(|controller| {
            proposals
                .iter()
                .map(|(id, proposal)| controller.alter_isr(*id, proposal).is_ok())
                .collect::<Vec<_>>()
        });
        let mut accepted = accepted.unwrap_or_default().into_iter();
        for (id, proposal) in proposals.iter().filter(|_| accepted.next() != Some(true)) {
            if let Ok(partition) = broker.replicas.get(*id) {
                partition.proposal_refused(proposal);
            }
        }
        // Each batch costs a write and a copy of the metadata, so wait for more proposals to accumulate.
        tokio::time::sleep(Duration::from_millis(1 + proposals.len() as u64 / 100)).await;
    }
}

/// Maintains every replica at short intervals, and at once when the cluster's clock is advanced.
pub(super) async fn maintain_replicas(broker: Arc<Broker>) {
    const SHORTEST_INTERVAL_MS: i64 = 200;
    const LONGEST_INTERVAL_MS: i64 = 10_000;
    /// With many replicas the interval grows, so that an idle broker stays idle.
    const VISITS_PER_MS: i64 = 1;
    let mut skipped_ms = 0;
    loop {
        let started_ms = broker.clock.now_ms();
        let skipped_before = std::mem::replace(&mut skipped_ms, broker.clock.skipped_ms());
        if skipped_ms > skipped_before {
            let_followers_fetch(&broker).await;
        }
        let partitions = broker.partitions();
        let interval_ms =
            (partitions.len() as i64 / VISITS_PER_MS).clamp(SHORTEST_INTERVAL_MS, LONGEST_INTERVAL_MS);
        // If the clock is advanced during a round, abandon the round and start a new one.
        let tasks: Vec<_> = partitions
            .into_iter()
            .take_while(|_| broker.clock.skipped_ms() == skipped_ms)
            .filter_map(|it| Some((it.maintain()?, it)))
            .collect();
        if !tasks.is_empty() {
            let owner = broker.clone();
            broker.tasks.spawn_blocking(move || {
                let tasks = tasks.into_iter().take_while(|_| !owner.tasks.have_ended());
                tasks.for_each(|(task, partition)| partition.run_maintenance(task));
            });
        }
        if broker.replicas.has_offline() {
            // This fails on an isolated broker, which tries again once it is healed.
            let _ = broker
                .control(|controller| broker.apply_metadata(controller.metadata(), &ChangeScope::default()));
        }
        if broker.clock.skipped_ms() == skipped_ms {
            broker.clock.sleep_until(started_ms.saturating_add(interval_ms)).await;
        }
    }
}

/// Lets pending fetches finish after the clock is advanced, so that the skipped time does not count as
/// follower lag.
async fn let_followers_fetch(broker: &Broker) {
    /// Under steady writes the fetchers may never be idle at the same time. After this many pauses, each has
    /// had time to fetch.
    const MOST_PAUSES: usize = 200;
    for _ in 0..MOST_PAUSES {
        if !broker.shared.is_replicating() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
