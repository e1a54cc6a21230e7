//! Tells the test kit exactly how things stand, where health may be a second old.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::partition::Partition;
use super::state::Member;
use crate::dispatch::Dispatcher;
use crate::record::TopicPartition;

pub(crate) struct Inspection {
    /// How many partitions the member knows its topics to have.
    pub(crate) known_partitions: usize,
    pub(crate) held: Vec<Held>,
}

/// A partition that a member holds.
pub(crate) struct Held {
    pub(crate) name: TopicPartition,
    /// The first offset that is not settled.
    pub(crate) position: i64,
    /// The record there has been passed on to be handled.
    pub(crate) is_dispatched: bool,
    /// Its failed attempts on this topic, and why the last one failed.
    pub(crate) failed: Option<(u32, String)>,
    /// On a retry topic, how long the next record has still to wait.
    pub(crate) due_in: Option<Duration>,
    /// A handler is at work on the partition, if only after it has acknowledged.
    pub(crate) is_handling: bool,
}

impl Inspection {
    pub(super) fn of(member: &Member, dispatcher: &Arc<Dispatcher>) -> Self {
        let held = |Partition { name, window, assigned, due_at, .. }: &Partition| {
            let position = window.first_open().offset;
            Held {
                name: name.clone(),
                position,
                is_dispatched: window.find(position).is_some(),
                failed: dispatcher.failures_at(assigned.id, position),
                due_in: due_at.map(|due| due.saturating_duration_since(Instant::now())),
                // Read after the position, so that a call which has just settled its record is not missed.
                is_handling: dispatcher.schedule(|scheduler, _| scheduler.has_jobs_out(assigned.id)),
            }
        };
        Self {
            known_partitions: member.topics().partition_count(),
            held: member.partitions().iter().map(held).collect(),
        }
    }
}
