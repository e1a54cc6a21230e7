//! What a broker does unasked: ISR changes, flushing, retention and compaction.

use std::sync::Arc;
use std::time::Duration;

use super::{Broker, Scope};

/// Takes the leaders' proposals to the controller, many to one decision.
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
        // Each decision costs a write and a copy of the metadata, so let the next ones gather.
        tokio::time::sleep(Duration::from_millis(1 + proposals.len() as u64 / 100)).await;
    }
}

/// Visits every replica at short intervals, and at once when time is skipped.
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
        // A skip in mid-round starts a new round.
        let chores: Vec<_> = partitions
            .into_iter()
            .take_while(|_| broker.clock.skipped_ms() == skipped_ms)
            .filter_map(|it| Some((it.maintain()?, it)))
            .collect();
        if !chores.is_empty() {
            let owner = broker.clone();
            broker.tasks.spawn_blocking(move || {
                let chores = chores.into_iter().take_while(|_| !owner.tasks.have_ended());
                chores.for_each(|(chore, partition)| partition.do_chore(chore));
            });
        }
        if broker.replicas.has_offline() {
            // An isolated broker tries again when it is healed.
            let _ = broker.control(|controller| broker.obey(controller.metadata(), &Scope::default()));
        }
        if broker.clock.skipped_ms() == skipped_ms {
            broker.clock.sleep_until(started_ms.saturating_add(interval_ms)).await;
        }
    }
}

/// Skipped time is not lag for a follower whose fetch was merely about to happen.
async fn let_followers_fetch(broker: &Broker) {
    /// Under steady writes the fetchers may never all rest, but by then each has had its turns.
    const MOST_PAUSES: usize = 200;
    for _ in 0..MOST_PAUSES {
        if !broker.hub.is_copying() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
