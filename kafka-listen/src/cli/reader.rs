//! A consumer that one command drives: records of the partitions that it holds, and what its group asks of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use tokio::sync::Notify;

use super::output::note;
use crate::client::consumer::{
    Consumer, ConsumerError, ConsumerEvent, Demand, Fetched, Offsets, Rebalance, Severity,
};
use crate::client::{self, unique_number};
use crate::config::KafkaConfig;
use crate::policy::window::Position;
use crate::record::{Chunk, TopicPartition};

/// How long a partition may give neither a record nor its end, before a command that has to finish gives up.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(30);

const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

type CommitFailures = BTreeMap<TopicPartition, ConsumerError>;

pub(super) struct Reader {
    pub(super) consumer: Box<dyn Consumer>,
    /// The partitions that it holds, each with whether it has been read to the end of its log.
    is_at_end: BTreeMap<TopicPartition, bool>,
    signal: Arc<PollSignal>,
    /// The partitions that still have their turn in this round.
    round: Vec<TopicPartition>,
    /// Records that have been taken from the consumer and not handed on yet.
    chunks: VecDeque<Chunk>,
    /// The caller takes these from the front, and answers them. Nothing is fetched while one is waiting.
    pub(super) rebalances: VecDeque<Rebalance>,
    last_error: Option<String>,
    unanswered_commits: u64,
    /// The answer to the latest commit that has one.
    commit_failures: CommitFailures,
    is_closed: bool,
}

#[derive(Default)]
struct PollSignal(Notify);

impl Wake for PollSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Reader {
    /// Without a group it reads what it is assigned, and commits nothing.
    pub(super) fn new(config: &KafkaConfig, group: Option<&str>, partitions: usize) -> Result<Self> {
        // librdkafka always needs a group id. Kafka's tool makes up ids of this form, so ACLs often allow them.
        let made_up = format!("console-consumer-{}", unique_number() % 100_000);
        let properties = config.console_properties(group.unwrap_or(&made_up), partitions)?;
        let signal = Arc::<PollSignal>::default();
        Ok(Self {
            consumer: Box::new(client::new_consumer(
                properties,
                group.is_some(),
                Waker::from(Arc::clone(&signal)),
            )?),
            is_at_end: BTreeMap::new(),
            signal,
            round: Vec::new(),
            chunks: VecDeque::new(),
            rebalances: VecDeque::new(),
            last_error: None,
            unanswered_commits: 0,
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
        self.chunks.clear();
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

    /// The next records, if any are ready. It takes records of each partition in turn.
    pub(super) fn poll(&mut self) -> Result<Option<Chunk>> {
        if self.chunks.is_empty() {
            self.take_events()?;
        }
        while self.chunks.is_empty() && self.rebalances.is_empty() {
            if self.round.is_empty() {
                self.round = self.consumer.ready_partitions().into_iter().map(|ready| ready.name).collect();
            }
            let Some(name) = self.round.pop() else { break };
            self.fetch(name)?;
        }
        // Writing records out takes as long as the reader of the output likes.
        Ok(self.chunks.pop_front().inspect(|_| self.consumer.expect_no_polls()))
    }

    /// Commits, and returns the partitions that failed. `None` if the coordinator does not answer in time.
    pub(super) async fn commit(&mut self, offsets: &Offsets) -> Result<Option<CommitFailures>> {
        self.consumer.commit(offsets);
        self.unanswered_commits += 1;
        let is_answered = |reader: &Self| reader.unanswered_commits == 0;
        self.take_events_until(Instant::now() + COMMIT_TIMEOUT, is_answered).await?;
        Ok(is_answered(self).then(|| std::mem::take(&mut self.commit_failures)))
    }

    pub(super) async fn leave_group(&mut self, deadline: Instant) -> Result<()> {
        self.consumer.close(deadline, false);
        self.take_events_until(deadline, |reader| reader.is_closed).await
    }

    async fn take_events_until(&mut self, deadline: Instant, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            self.take_events()?;
            if is_done(self) || Instant::now() >= deadline {
                return Ok(());
            }
            self.wait(deadline).await;
        }
    }

    fn take_events(&mut self) -> Result<()> {
        while let Some(event) = self.consumer.next_event() {
            match event {
                ConsumerEvent::Rebalance(rebalance) => self.rebalances.push_back(rebalance),
                ConsumerEvent::Committed(failures) => {
                    self.commit_failures = failures;
                    self.unanswered_commits -= 1;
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
        let _ = tokio::time::timeout_at(deadline.into(), self.signal.0.notified()).await;
    }

    /// The error for a wait that has gone on too long.
    pub(super) fn stalled(&self, doing: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("cannot {doing}: {}", self.last_error.as_deref().unwrap_or("the cluster does not answer"))
    }

    fn fetch(&mut self, name: TopicPartition) -> Result<()> {
        for fetched in self.consumer.fetch(&name, Demand::UNLIMITED) {
            match fetched {
                Fetched::Records(chunk) => {
                    self.is_at_end.insert(name.clone(), false);
                    self.chunks.push_back(chunk);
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
