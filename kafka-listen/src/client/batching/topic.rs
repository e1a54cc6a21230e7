//! The records that wait for one topic's partitions, and what is known of that topic.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{Batch, BatchState, size_in_batch};
use super::client::NO_LEADER;
use super::pool::SLOW_BATCH;
use crate::client::producer::{Outgoing, SendToken};
use crate::config::BatchSettings;
use crate::error::SendError;
use crate::record::TopicName;

/// The pause between two lookups of a topic that is missing or lacks a leader doubles from the first to the second.
const LOOKUP_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

/// Each refusal costs a new client. So after this many in a row, the sends that would be refused too fail for this
/// long without being tried.
const REFUSAL_MEMORY: (u32, Duration) = (3, Duration::from_millis(500));

/// How long batches stay small after one was too large. The topic's limit may have been raised by then.
const LIMIT_MEMORY: Duration = Duration::from_secs(600);

pub(super) struct TopicQueue<T> {
    pub(super) name: TopicName,
    /// How many records have been accepted and not reported.
    pub(super) unreported: u64,
    /// The records that wait for the topic's metadata. It is empty while `partition_count` is not 0.
    pub(super) unplaced: Batch<T>,
    /// 0 while the topic is not known to exist.
    pub(super) partition_count: i32,
    /// It never shrinks, because a partition that is gone may still have a batch in flight.
    pub(super) partitions: Vec<PartitionQueue<T>>,
    pub(super) lookup_at: Option<Instant>,
    next_lookup_allowed: Instant,
    lookup_pause: Duration,
    missing_since: Option<Instant>,
    /// The size that batches keep to since one was too large, and until when.
    batch_limit: Option<(usize, Instant)>,
    refusal: Option<RecentRefusal>,
    /// The partition that records without a key keep to, and until when.
    sticky: Option<(i32, Instant)>,
}

pub(super) struct PartitionQueue<T> {
    pub(super) leader: i32,
    pub(super) batches: VecDeque<Batch<T>>,
    /// When the batch that is in flight was sent, if there is one.
    pub(super) sent_at: Option<Instant>,
    /// Whether it is in the accumulator's list of partitions that have something to send.
    pub(super) is_listed: bool,
}

struct RecentRefusal {
    /// Smaller records may still be accepted.
    least_size: usize,
    error: SendError,
    in_a_row: u32,
    until: Instant,
}

impl<T: SendToken> TopicQueue<T> {
    pub(super) fn new(name: TopicName, now: Instant) -> Self {
        Self {
            name,
            unreported: 0,
            unplaced: Batch::default(),
            partition_count: 0,
            partitions: Vec::new(),
            lookup_at: None,
            next_lookup_allowed: now,
            lookup_pause: LOOKUP_PAUSES.0,
            missing_since: None,
            batch_limit: None,
            refusal: None,
            sticky: None,
        }
    }

    /// Queues a record, and returns its partition unless it has to wait for the topic's metadata.
    #[inline]
    pub(super) fn add(
        &mut self,
        record: &Outgoing<'_>,
        token: Arc<T>,
        settings: &BatchSettings,
        made_at: Instant,
    ) -> Result<Option<usize>, SendError> {
        let size = size_in_batch(record);
        if let Some(error) = self.recent_refusal(size, &token, made_at) {
            return Err(error);
        }
        if self.partition_count == 0 {
            self.unplaced.push(record, size, token, made_at);
            return Ok(None);
        }
        let partition = self.choose_partition(record, &token, settings, made_at);
        if !(0..self.partition_count).contains(&partition) {
            // The partition may have been added since the last lookup.
            self.want_lookup();
            return Err(SendError::UnknownPartition { topic: self.name.clone() });
        }
        let batches = &mut self.partitions[partition as usize].batches;
        let has_room = |batch: &Batch<T>| {
            matches!(batch.state, BatchState::Unsent)
                && batch.search.is_none()
                && batch.size() + size <= settings.most_bytes
                && batch.len() < settings.most_records
        };
        if !batches.back().is_some_and(has_room) {
            batches.push_back(Batch::default());
        }
        batches.back_mut().expect("there is a batch with room").push(record, size, token, made_at);
        Ok(Some(partition as usize))
    }

    #[inline]
    fn choose_partition(
        &mut self,
        record: &Outgoing<'_>,
        token: &T,
        settings: &BatchSettings,
        now: Instant,
    ) -> i32 {
        let count = self.partition_count;
        let chosen = record.partition.or_else(|| token.partition(count));
        if let Some(partition) = chosen.or_else(|| settings.partitioner.partition(record.key, count)) {
            return partition;
        }
        if let Some((partition, _)) =
            self.sticky.filter(|(partition, until)| now < *until && *partition < count)
        {
            return partition;
        }
        let is_available = |partition: &i32| {
            let queue = &self.partitions[*partition as usize];
            queue.leader != NO_LEADER && queue.sent_at.is_none_or(|sent_at| now - sent_at < SLOW_BATCH)
        };
        let first = fastrand::i32(0..count);
        let partition = (first..count).chain(0..first).find(is_available).unwrap_or(first);
        self.sticky = Some((partition, now + settings.sticky_time));
        partition
    }

    /// The error that a record of this [`size_in_batch`] is sure to get, if any.
    #[inline]
    pub(super) fn recent_refusal(&self, size: usize, token: &T, now: Instant) -> Option<SendError> {
        let refusal = self
            .refusal
            .as_ref()
            .filter(|it| size >= it.least_size && it.in_a_row >= REFUSAL_MEMORY.0 && now < it.until)?;
        let mut error = refusal.error.clone();
        if let SendError::TooLarge { size, .. } = &mut error {
            *size = token.size();
        }
        Some(error)
    }

    pub(super) fn remember_refusal(&mut self, least_size: usize, error: SendError, now: Instant) {
        let in_a_row = self.refusal.as_ref().map_or(0, |refusal| refusal.in_a_row).saturating_add(1);
        self.refusal = Some(RecentRefusal { least_size, error, in_a_row, until: now + REFUSAL_MEMORY.1 });
    }

    /// Notes that a record of this [`size_in_batch`] has been written.
    pub(super) fn note_written(&mut self, size: usize) {
        self.refusal.take_if(|refusal| size >= refusal.least_size);
    }

    pub(super) fn batch_limit(&self, now: Instant) -> usize {
        self.batch_limit.filter(|(_, until)| now < *until).map_or(usize::MAX, |(bytes, _)| bytes)
    }

    /// Notes that a batch of several records, with this size, was too large.
    pub(super) fn halve_batches(&mut self, size: usize, now: Instant) {
        self.batch_limit = Some((self.batch_limit(now).min(size / 2), now + LIMIT_MEMORY));
    }

    pub(super) fn want_lookup(&mut self) {
        self.lookup_at = Some(self.next_lookup_allowed);
    }

    /// Takes the leaders that a lookup has found, or its error, or `None` if it told nothing about this topic.
    /// Returns the error that the topic's records must fail with, if they must.
    pub(super) fn update(
        &mut self,
        found: Option<Result<Vec<i32>, SendError>>,
        asked_at: Instant,
        settings: &BatchSettings,
        now: Instant,
    ) -> Option<SendError> {
        let is_whole = matches!(&found, Some(Ok(leaders)) if !leaders.contains(&NO_LEADER));
        self.next_lookup_allowed = now + self.lookup_pause;
        self.lookup_pause =
            if is_whole { LOOKUP_PAUSES.0 } else { LOOKUP_PAUSES.1.min(2 * self.lookup_pause) };
        let error = match found? {
            Ok(leaders) => {
                self.set_leaders(&leaders, asked_at);
                return None;
            }
            Err(error) => error,
        };
        self.partition_count = 0;
        // A topic that has just been created reaches the brokers one by one.
        let missing_for = now - *self.missing_since.get_or_insert(now);
        if matches!(error, SendError::UnknownTopic { .. }) && missing_for < settings.propagation_time {
            return None;
        }
        self.remember_refusal(0, error.clone(), now);
        Some(error)
    }

    fn set_leaders(&mut self, leaders: &[i32], asked_at: Instant) {
        (self.partition_count, self.missing_since) = (leaders.len() as i32, None);
        let new = || PartitionQueue {
            leader: NO_LEADER,
            batches: VecDeque::new(),
            sent_at: None,
            is_listed: false,
        };
        self.partitions.resize_with(self.partitions.len().max(leaders.len()), new);
        for (partition, queue) in self.partitions.iter_mut().enumerate() {
            let Some(&leader) = leaders.get(partition) else {
                queue.fail_all(&SendError::UnknownPartition { topic: self.name.clone() });
                continue;
            };
            queue.leader = leader;
            for batch in &mut queue.batches {
                match batch.state {
                    BatchState::InDoubt { since, .. } if since > asked_at => {}
                    BatchState::InDoubt { leader: before, .. } if before == leader => {
                        batch.state = BatchState::Unsent
                    }
                    BatchState::InDoubt { .. } => {
                        let reason =
                            "its partition's leader changed while the producer was being replaced".to_owned();
                        let error =
                            SendError::Failed { topic: self.name.clone(), reason, possibly_written: true };
                        batch.state = BatchState::Failed(error);
                    }
                    _ => {}
                }
            }
        }
    }
}

impl<T> PartitionQueue<T> {
    /// Takes the first `count` records of the first batch.
    pub(super) fn take(&mut self, count: usize) -> Batch<T> {
        let taken = self.batches[0].take(count);
        if self.batches[0].is_empty() {
            self.batches.pop_front();
        }
        taken
    }

    pub(super) fn fail_all(&mut self, error: &SendError) {
        for batch in &mut self.batches {
            let mut error = error.clone();
            if let (BatchState::InDoubt { .. }, SendError::Failed { possibly_written, .. }) =
                (&batch.state, &mut error)
            {
                *possibly_written = true;
            }
            if !matches!(batch.state, BatchState::Failed(_)) {
                batch.state = BatchState::Failed(error);
            }
        }
    }
}
