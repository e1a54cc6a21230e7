//! What a member needs to know of its listener.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::topics::Topics;
use crate::admin::TopicId;
use crate::config::StartFrom;
use crate::dispatch::context::Context;
use crate::policy::flow::Load;
use crate::record::{RawRecord, TopicPartition};

/// Says how long a record on a retry topic has still to wait, if at all.
type TimeUntilDue = dyn Fn(RawRecord<'_>) -> Option<Duration>;

pub(super) struct MemberSettings {
    pub(super) listener: String,
    pub(super) group: String,
    pub(super) cluster_id: String,
    /// This member's number among the listener's `consumers`.
    pub(super) index: usize,
    pub(super) consumers: usize,
    /// A fixed assignment, sorted.
    pub(super) fixed_partitions: Option<Vec<i32>>,
    /// The partitions that a new group starts from their ends, with their topics' ids.
    pub(super) start_at_end: Vec<(TopicPartition, Option<TopicId>)>,
    pub(super) transactional: bool,
    pub(super) settles_out_of_order: bool,
    pub(super) window_limit: Load,
    pub(super) drain_timeout: Duration,
    /// How long a commit may go unanswered before that is a problem.
    pub(super) patience: Duration,
    /// The assignors that the member offers, for an error message.
    pub(super) assignors: String,
    pub(super) time_until_due: Box<TimeUntilDue>,
}

impl MemberSettings {
    pub(super) fn new(context: &Arc<Context>, index: usize, first_topics: &Topics) -> Self {
        let (settings, for_retries) = (&context.settings, Arc::clone(context));
        let properties = settings.consumer_properties(index);
        Self {
            listener: context.id.clone(),
            group: settings.group.clone(),
            cluster_id: context.app.admin.cluster_id(),
            index,
            consumers: settings.consumers,
            fixed_partitions: settings.partitions.clone(),
            start_at_end: first_topics
                .source_partitions()
                .filter(|_| settings.from == StartFrom::Latest)
                .collect(),
            transactional: settings.transactional,
            settles_out_of_order: context.settles_out_of_order(),
            window_limit: Load { records: settings.max_unsettled, bytes: settings.max_unsettled_bytes },
            drain_timeout: context.app.config.drain_timeout(),
            patience: context.patience(),
            assignors: properties
                .get("partition.assignment.strategy")
                .unwrap_or("group.protocol=consumer")
                .to_owned(),
            time_until_due: Box::new(move |record| for_retries.time_until_due(record, SystemTime::now())),
        }
    }

    /// Keeps this member's problem apart from the same problem of the listener's other members.
    pub(super) fn subject(&self, problem: &str) -> String {
        format!("{problem} of member {}", self.index)
    }
}
