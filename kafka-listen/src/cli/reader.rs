//! A consumer that one command drives: records of the partitions that it holds, and what its group asks of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use tokio::sync::Notify;

use super::output::note;
use crate::client::consumer::{
    Consumer, ConsumerError, ConsumerEvent, ConsumerOptions, Demand, Fetched, Rebalance, Severity,
};
use crate::client::{self, unique_number};
use crate::config::{KafkaConfig, Properties};
use crate::policy::window::Position;
use crate::record::{Chunk, RawRecord, TopicPartition};

/// How long a partition may give neither a record nor its end, before a command that has to finish gives up.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Reader {
    pub(super) consumer: Box<dyn Consumer>,
    /// The partitions that it holds, each with whether it has been read to the end of its log.
    is_at_end: BTreeMap<TopicPartition, bool>,
    wakeup: Arc<Wakeup>,
    /// The partitions that still have their turn in this round.
    round: Vec<TopicPartition>,
    /// Taken from the consumer and not handed on yet.
    steps: VecDeque<Step>,
    last_error: Option<String>,
    commits_answered: u64,
    commit_failures: BTreeMap<TopicPartition, ConsumerError>,
    pub(super) is_closed: bool,
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

pub(super) enum Step {
    Records(Records),
    Rebalance(Rebalance),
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
        let properties = config.console_properties(group.unwrap_or(&made_up), partitions)?;
        let options = ConsumerOptions {
            prefetch_bytes: Properties::DEFAULT_PREFETCH_BYTES,
            uses_group: group.is_some(),
        };
        let wakeup = Arc::<Wakeup>::default();
        Ok(Self {
            consumer: Box::new(client::new_consumer(properties, options, Waker::from(Arc::clone(&wakeup)))?),
            is_at_end: BTreeMap::new(),
            wakeup,
            round: Vec::new(),
            steps: VecDeque::new(),
            last_error: None,
            commits_answered: 0,
            commit_failures: BTreeMap::new(),
            is_closed: false,
        })
    }

    pub(super) fn assign(&mut self, starts: impl IntoIterator<Item = (TopicPartition, Position)>) {
        let starts: Vec<_> = starts.into_iter().map(|(name, start)| (name, Some(start))).collect();
        self.is_at_end.extend(starts.iter().map(|(name, _)| (name.clone(), false)));
        self.consumer.assign(&starts);
    }

    pub(super) fn unassign(&mut self, names: &[TopicPartition]) {
        names.iter().for_each(|name| _ = self.is_at_end.remove(name));
        self.consumer.unassign(names);
    }

    /// Gives up every partition, and the records that have not been handed on. It is not for a member of a group.
    pub(super) fn unassign_all(&mut self) {
        self.steps.clear();
        if self.holds_any() {
            self.unassign(&Vec::from_iter(self.is_at_end.keys().cloned()));
        }
    }

    pub(super) fn holds(&self, name: &TopicPartition) -> bool {
        self.is_at_end.contains_key(name)
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.is_at_end.is_empty()
    }

    /// A partition that has not been read to the end of its log.
    pub(super) fn behind(&self) -> Option<&TopicPartition> {
        self.is_at_end.iter().find(|(_, is_at_end)| !**is_at_end).map(|(name, _)| name)
    }

    /// The next step, if one is ready. It takes records of each partition in turn.
    pub(super) fn poll(&mut self) -> Result<Option<Step>> {
        if self.steps.is_empty() {
            self.take_events()?;
        }
        while self.steps.is_empty() {
            if self.round.is_empty() {
                self.round = self.consumer.ready_partitions().into_iter().map(|ready| ready.name).collect();
            }
            let Some(name) = self.round.pop() else { break };
            self.fetch(name)?;
        }
        if matches!(self.steps.front(), Some(Step::Records(_))) {
            // Writing them out takes as long as the reader of the output likes.
            self.consumer.expect_no_polls();
        }
        Ok(self.steps.pop_front())
    }

    /// For a member that wants no more records.
    pub(super) fn next_rebalance(&mut self) -> Result<Option<Rebalance>> {
        self.take_events()?;
        Ok(std::iter::from_fn(|| self.steps.pop_front()).find_map(|step| match step {
            Step::Rebalance(rebalance) => Some(rebalance),
            Step::Records(_) => None,
        }))
    }

    /// The partitions that the `number`-th commit failed for, once it is the latest to have been answered.
    pub(super) fn answer_to_commit(&self, number: u64) -> Option<&BTreeMap<TopicPartition, ConsumerError>> {
        Some(&self.commit_failures).filter(|_| self.commits_answered == number)
    }

    /// Takes in what the group has said. A rebalance waits its turn in [`poll`](Self::poll).
    pub(super) fn take_events(&mut self) -> Result<()> {
        while let Some(event) = self.consumer.next_event() {
            match event {
                ConsumerEvent::Rebalance(rebalance) => self.steps.push_back(Step::Rebalance(rebalance)),
                ConsumerEvent::Committed(failures) => {
                    (self.commit_failures, self.commits_answered) = (failures, self.commits_answered + 1);
                }
                ConsumerEvent::TopicRecreated(_) => {
                    bail!("a topic was deleted and created again while it was being read")
                }
                ConsumerEvent::Error(error) => self.report(error)?,
                ConsumerEvent::Closed => self.is_closed = true,
            }
        }
        Ok(())
    }

    /// Waits until there may be something to poll.
    pub(super) async fn wait(&mut self, deadline: Instant) {
        let deadline = self.consumer.prepare_to_wait(Instant::now()).map_or(deadline, |at| at.min(deadline));
        let _ = tokio::time::timeout_at(deadline.into(), self.wakeup.0.notified()).await;
    }

    /// For a wait that has gone on too long.
    pub(super) fn stalled(&self, doing: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("cannot {doing}: {}", self.last_error.as_deref().unwrap_or("the cluster does not answer"))
    }

    fn fetch(&mut self, name: TopicPartition) -> Result<()> {
        for fetched in self.consumer.fetch(&name, Demand::UNLIMITED) {
            match fetched {
                Fetched::Records(chunk) => {
                    self.is_at_end.insert(name.clone(), false);
                    self.steps.push_back(Step::Records(Records { range: 0..chunk.len(), chunk }));
                }
                Fetched::End(_) => _ = self.is_at_end.insert(name.clone(), true),
                Fetched::Deleted(_) | Fetched::Truncated(_) => {}
                Fetched::Error(error) => {
                    self.report(ConsumerError { message: format!("{name}: {error}"), ..error })?
                }
            }
        }
        Ok(())
    }

    /// Fails the command for an error that will not heal, and warns of any other.
    fn report(&mut self, error: ConsumerError) -> Result<()> {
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
