//! What a broker does unasked: ISR changes, flushing, retention and compaction.

use std::sync::Arc;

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
        tokio::time::sleep(std::time::Duration::from_millis(1 + proposals.len() as u64 / 100)).await;
    }
}

/// Visits every replica at short intervals, and at once when time is skipped.
pub(super) async fn maintain_replicas(broker: Arc<Broker>) {
    const SHORTEST_INTERVAL_MS: i64 = 200;
    /// With many replicas the interval grows, so that an idle broker stays idle.
    const VISITS_PER_MS: i64 = 10;
    loop {
        let started_ms = broker.clock.now_ms();
        let partitions = broker.partitions();
        let interval_ms = SHORTEST_INTERVAL_MS.max(partitions.len() as i64 / VISITS_PER_MS);
        let chores: Vec<_> = partitions.into_iter().filter_map(|it| Some((it.maintain()?, it))).collect();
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
        broker.clock.sleep_until(started_ms.saturating_add(interval_ms)).await;
    }
}
