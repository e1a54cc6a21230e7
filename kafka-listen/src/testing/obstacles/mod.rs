//! What keeps a test's listeners from being settled, in words.

mod group;
mod listener;

use std::collections::BTreeSet;

use broker_sim::Cluster;

use self::group::GroupView;
pub(super) use self::listener::ListenerView;
use super::logs::{self, Extent, Extents};
use crate::config::observer::Observer;
use crate::record::TopicPartition;

#[derive(Default)]
pub(super) struct Obstacles {
    pub(super) findings: Vec<String>,
    /// One of the obstacles is permanent.
    pub(super) is_hopeless: bool,
}

pub(super) fn of_producers(observer: &Observer) -> Vec<String> {
    let mut findings = Vec::new();
    for unsent in observer.producers.all().iter().filter_map(|producer| producer.unconfirmed()) {
        if unsent.is_empty() {
            findings.push("a send's callback has not returned".to_owned());
        }
        findings.extend(
            unsent.iter().map(|(topic, count)| format!("{count} send(s) to `{topic}` are not confirmed")),
        );
    }
    findings
}

/// Compares the groups and `listeners` with the logs as they were `before` the listeners were asked.
pub(super) fn in_cluster(cluster: &Cluster, before: &Extents, listeners: &[ListenerView]) -> Obstacles {
    let mut obstacles = Obstacles::default();
    match cluster.groups() {
        Ok(groups) => {
            let ours = listeners.iter().map(|listener| &listener.health.group);
            for id in ours.chain(groups.iter().map(|group| &group.id)).collect::<BTreeSet<_>>() {
                let group = GroupView {
                    cluster,
                    extents: before,
                    id,
                    stored: groups.iter().find(|group| group.id == *id),
                    listeners: listeners.iter().filter(|listener| listener.health.group == *id).collect(),
                };
                group.judge(&mut obstacles);
            }
        }
        Err(error) => obstacles.findings.push(format!("the groups cannot be read: {error}")),
    }
    obstacles.findings.extend(before.iter().filter_map(|(name, extent)| in_log(name, extent.as_ref()?)));
    if obstacles.findings.is_empty() && logs::extents(cluster) != *before {
        obstacles.findings.push("records are still being written".to_owned());
    }
    obstacles
}

fn in_log(name: &TopicPartition, Extent { stable, replicated, end, .. }: &Extent) -> Option<String> {
    if stable < replicated {
        Some(format!("{name} has a transaction open from offset {stable}"))
    } else {
        (replicated < end).then(|| format!("{name} is not replicated from offset {replicated} on"))
    }
}
