//! A consumer that one command drives: records of the partitions that it holds, and what its group asks of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::Notify;

use super::output::note;
use crate::client::rdkafka::consumer::{
    Consumer, ConsumerError, ConsumerEvent, Fetched, PartitionQueue, Severity,
};
use crate::client::unique_number;
use crate::config::KafkaConfig;
use crate::policy::window::Position;
use crate::record::{Chunk, RawRecord, TopicPartition};

const RECORDS_AT_ONCE: usize = 1000;

/// How long a partition may give neither a record nor its end, before a command that has to finish gives up.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Reader {
    /// Dropped before the consumer.
    held: BTreeMap<TopicPartition, Held>,
    pub(super) consumer: Consumer,
    is_member: bool,
    wakeup: Arc<Notify>,
    /// Taken from librdkafka and not handed on yet.
    ready: VecDeque<Step>,
    last_read: Option<TopicPartition>,
    last_error: Option<String>,
    commits_answered: u64,
    commit_failures: Vec<(TopicPartition, ConsumerError)>,
}

struct Held {
    queue: PartitionQueue,
    next: i64,
    is_at_end: bool,
    /// librdkafka pauses the partitions that a rebalance leaves us, and may resume them a batch too early.
    may_repeat: bool,
}

pub(super) enum Step {
    Records(Records),
    /// To be answered with [`Reader::assign`].
    Assign(Vec<TopicPartition>),
    /// To be answered with [`Reader::unassign`].
    Revoke(Vec<TopicPartition>),
}

/// A run of one partition's records.
pub(super) struct Records {
    chunk: Chunk,
    range: Range<usize>,
}

impl Records {
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = RawRecord<'_>> {
        self.range.clone().map(|index| self.chunk.get(index))
    }

    /// Drops those outside `offsets`.
    pub(super) fn keep(&mut self, offsets: Range<i64>) {
        let count_below = |offset| self.iter().take_while(|record| record.offset() < offset).count();
        self.range =
            self.range.start + count_below(offsets.start)..self.range.start + count_below(offsets.end);
    }
}

impl Reader {
    /// Without a group it reads what it is assigned, and commits nothing.
    pub(super) fn new(config: &KafkaConfig, group: Option<&str>, partitions: usize) -> Result<Self> {
        // librdkafka wants a name all the same. Kafka's tool makes up this kind, so access rules often allow it.
        let made_up = format!("console-consumer-{}", unique_number() % 100_000);
        let (properties, wakeup) =
            (config.console_properties(group.unwrap_or(&made_up), partitions)?, Arc::default());
        Ok(Self {
            held: BTreeMap::new(),
            consumer: Consumer::new(properties, waker_of(&wakeup))?,
            is_member: group.is_some(),
            wakeup,
            ready: VecDeque::new(),
            last_read: None,
            last_error: None,
            commits_answered: 0,
            commit_failures: Vec::new(),
        })
    }

    pub(super) fn assign(&mut self, starts: Vec<(TopicPartition, Position)>) -> Result<()> {
        self.held.values_mut().for_each(|kept| kept.may_repeat = self.is_member);
        for (name, start) in &starts {
            let queue = self.consumer.open_queue(name, waker_of(&self.wakeup));
            self.held.insert(
                name.clone(),
                Held { queue, next: start.offset, is_at_end: false, may_repeat: false },
            );
        }
        let starts: Vec<_> = starts.into_iter().map(|(name, start)| (name, Some(start))).collect();
        self.consumer
            .assign(&starts, !self.is_member)
            .map_err(|error| anyhow!("cannot start reading: {error}"))
    }

    pub(super) fn unassign(&mut self, names: &[TopicPartition]) -> Result<()> {
        names.iter().for_each(|name| drop(self.held.remove(name)));
        self.held.values_mut().for_each(|kept| kept.may_repeat = true);
        self.consumer.unassign(names).map_err(|error| anyhow!("cannot give partitions up: {error}"))
    }

    /// Gives up every partition, and the records that have not been handed on. It is not for a member of a group.
    pub(super) fn unassign_all(&mut self) -> Result<()> {
        self.ready.clear();
        let names = Vec::from_iter(self.held.keys().cloned());
        if names.is_empty() { Ok(()) } else { self.unassign(&names) }
    }

    pub(super) fn holds(&self, name: &TopicPartition) -> bool {
        self.held.contains_key(name)
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// A partition that has not been read to the end of its log.
    pub(super) fn behind(&self) -> Option<&TopicPartition> {
        self.held.iter().find(|(_, held)| !held.is_at_end).map(|(name, _)| name)
    }

    /// The next step, if one is ready. It takes records of each partition in turn.
    pub(super) fn poll(&mut self) -> Result<Option<Step>> {
        if self.ready.is_empty() {
            self.take_events()?;
        }
        while self.ready.is_empty() {
            let has_records = |(_, held): &(&TopicPartition, &Held)| held.queue.may_have_records();
            let next = match &self.last_read {
                Some(last) => self.held.range(last..).skip(1).chain(&self.held).find(has_records),
                None => self.held.iter().find(has_records),
            };
            let Some(name) = next.map(|(name, _)| name.clone()) else { break };
            self.drain(&name)?;
            self.last_read = Some(name);
        }
        if matches!(self.ready.front(), Some(Step::Records(_))) {
            // Writing them out takes as long as the reader of the output likes.
            self.consumer.expect_no_polls();
        }
        Ok(self.ready.pop_front())
    }

    /// For a member that wants no more records.
    pub(super) fn next_rebalance(&mut self) -> Result<Option<Step>> {
        self.take_events()?;
        self.ready.retain(|step| !matches!(step, Step::Records(_)));
        Ok(self.ready.pop_front())
    }

    /// The partitions that the `number`-th commit failed for, once it is the latest to have been answered.
    pub(super) fn answer_to_commit(&self, number: u64) -> Option<&[(TopicPartition, ConsumerError)]> {
        Some(&self.commit_failures[..]).filter(|_| self.commits_answered == number)
    }

    /// Takes in what the group has said. A rebalance waits its turn in [`poll`](Self::poll).
    pub(super) fn take_events(&mut self) -> Result<()> {
        while let Some(event) = self.consumer.next_event() {
            match event {
                ConsumerEvent::Assign(names) => self.ready.push_back(Step::Assign(names)),
                ConsumerEvent::Revoke(names) => self.ready.push_back(Step::Revoke(names)),
                ConsumerEvent::Committed(failures) => {
                    (self.commit_failures, self.commits_answered) = (failures, self.commits_answered + 1);
                }
                ConsumerEvent::LeaderEpoch(..) => {}
                ConsumerEvent::TopicIdChanged(_) => {
                    bail!("a topic was deleted and created again while it was being read")
                }
                // librdkafka looks for the coordinator even of a group that it will never join.
                ConsumerEvent::Error(error) if error.message.starts_with("FindCoordinator") => {
                    if self.is_member {
                        self.weigh(error).context("cannot use the group")?;
                    }
                }
                ConsumerEvent::Error(error) => self.weigh(error)?,
            }
        }
        Ok(())
    }

    /// Waits until there may be something to poll.
    pub(super) async fn wait(&self, deadline: Instant) {
        let deadline = self.consumer.poll_by(Instant::now()).map_or(deadline, |at| at.min(deadline));
        let _ = tokio::time::timeout_at(deadline.into(), self.wakeup.notified()).await;
    }

    /// For a wait that has gone on too long.
    pub(super) fn stalled(&self, doing: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("cannot {doing}: {}", self.last_error.as_deref().unwrap_or("the cluster does not answer"))
    }

    fn drain(&mut self, name: &TopicPartition) -> Result<()> {
        let held = self.held.get_mut(name).expect("it was just found there");
        let mut errors = Vec::new();
        for fetched in held.queue.drain(RECORDS_AT_ONCE, RECORDS_AT_ONCE) {
            match fetched {
                Fetched::Records(chunk) => {
                    let mut records = Records { range: 0..chunk.len(), chunk };
                    if held.may_repeat {
                        records.keep(held.next..i64::MAX);
                    }
                    let Some(last) = records.iter().next_back().map(RawRecord::offset) else { continue };
                    (held.next, held.is_at_end, held.may_repeat) = (last + 1, false, false);
                    self.ready.push_back(Step::Records(records));
                }
                Fetched::End(_) => held.is_at_end = true,
                Fetched::Error(error) => {
                    errors.push(ConsumerError { message: format!("{name}: {error}"), ..error });
                }
            }
        }
        errors.into_iter().try_for_each(|error| self.weigh(error))
    }

    fn weigh(&mut self, error: ConsumerError) -> Result<()> {
        match error.severity {
            Severity::Evicted | Severity::Fatal => bail!(error),
            Severity::AssignorMismatch => bail!(
                "the group's members share no assignor with this one; try --consumer-property partition.assignment.strategy=range"
            ),
            Severity::OutOfGroup | Severity::Rebalancing => {}
            _ => {
                // The rest says how many milliseconds the attempt took.
                let gist = error.message.split(" (after ").next().unwrap_or_default();
                if self.last_error.replace(gist.to_owned()).is_none_or(|last| last != gist) {
                    note(format_args!("warning: {gist}"));
                }
            }
        }
        Ok(())
    }
}

fn waker_of(wakeup: &Arc<Notify>) -> impl Fn() + Clone + Send + Sync + 'static {
    let wakeup = Arc::clone(wakeup);
    move || wakeup.notify_one()
}
