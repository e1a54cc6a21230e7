//! What the test kit needs to know about listeners.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::container::Container;
use super::event::MemberEvent;
use super::partition::Partition;
use super::topics::Topics;
use crate::codec::States;
use crate::config::ListenerSettings;
use crate::dispatch::Dispatcher;
use crate::record::TopicPartition;

/// Exactly how one member stands, where its health may be a second old.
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
    fn of(partitions: &[Partition], topics: &Topics, dispatcher: &Arc<Dispatcher>) -> Self {
        let held = |Partition { name, window, assigned, due_at, .. }: &Partition| {
            let position = window.first_open().offset;
            Held {
                name: name.clone(),
                position,
                is_dispatched: window.find(position).is_some(),
                failed: dispatcher.failures_at(assigned, position),
                due_in: due_at.map(|due| due.saturating_duration_since(Instant::now().into_std())),
                // Read after the position, so that a call which has just settled its record is not missed.
                is_handling: dispatcher.schedule(|scheduler, _| scheduler.has_jobs_out(assigned.id)),
            }
        };
        Self { known_partitions: topics.partition_count(), held: partitions.iter().map(held).collect() }
    }
}

impl Container {
    pub(crate) fn settings(&self) -> &ListenerSettings {
        &self.context.settings
    }

    pub(crate) fn states(&self) -> &States {
        &self.context.app.states
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.starting.try_lock().is_err()
    }

    /// Asks each running consumer how things stand. One that is in a rebalance answers after it, or else not at all.
    pub(crate) fn inspect(
        &self,
        give_up_at: Instant,
    ) -> impl Future<Output = Vec<Option<Inspection>>> + use<> {
        let mut answers = Vec::new();
        if let Some(run) = self.running() {
            for member in &run.members {
                let ((reply, answer), dispatcher) = (oneshot::channel(), Arc::clone(&run.dispatcher));
                member.send(MemberEvent::Inspect(Box::new(move |partitions, topics| {
                    drop(reply.send(Inspection::of(partitions, topics, &dispatcher)));
                })));
                answers.push(answer);
            }
        }
        async move {
            let mut inspections = Vec::new();
            for answer in answers {
                inspections.push(timeout_at(give_up_at, answer).await.ok().and_then(Result::ok));
            }
            inspections
        }
    }

    /// Has the listener look for new topics and partitions now.
    pub(crate) fn refresh_at_once(&self) {
        self.context.refresh_at_once.notify_one();
    }
}
