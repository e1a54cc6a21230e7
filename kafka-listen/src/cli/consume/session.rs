//! The loop of `consume`: print records, follow the group and the topics, and know when to end.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;

use super::format::Format;
use super::source::Source;
use crate::cli::output::{Output, note};
use crate::cli::reader::{Reader, STALL_LIMIT};
use crate::cli::stop::Interrupt;
use crate::client::consumer::{Committed, Offsets, Rebalance, Severity};
use crate::config::KafkaConfig;
use crate::policy::window::Position;
use crate::record::{Chunk, TopicPartition};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// How often to look for new topics and partitions: usually, and while a topic is missing.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const EAGER_REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// A group waits 45 s for a member that was killed.
const JOIN_LIMIT: Duration = Duration::from_secs(60);

/// The time limit for the last commit, and again for leaving the group.
const CLOSE_LIMIT: Duration = Duration::from_secs(10);

/// Records, events and signals end a wait sooner.
const TICK: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(super) struct Limits {
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max_messages: Option<usize>,
    /// Exit when there has been nothing to read for this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u32>,
    /// Exit when every partition has been read to its end
    #[arg(long, short)]
    exit_at_end: bool,
}

pub(super) struct Session {
    reader: Reader,
    source: Source,
    group: Option<String>,
    limits: Limits,
    may_commit: bool,
    /// The offsets that are still to be committed. They follow what has been written out.
    owed: Offsets,
    has_joined: bool,
    pub(super) printed: usize,
}

impl Session {
    pub(super) fn new(
        config: &KafkaConfig,
        group: Option<&str>,
        may_commit: bool,
        source: Source,
        limits: Limits,
    ) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(config, group, source.partitions().len())?,
            source,
            group: group.map(str::to_owned),
            limits,
            may_commit: may_commit && group.is_some(),
            owed: Offsets::new(),
            has_joined: group.is_none(),
            printed: 0,
        })
    }

    pub(super) async fn print(&mut self, format: &Format, out: Output, mut stop: Interrupt) -> Result<()> {
        match self.source.missing() {
            Some(missing) if self.limits.exit_at_end => return Err(missing.into()),
            Some(missing) => note(format_args!("warning: {missing}; waiting for it")),
            None => self.follow().await?,
        }
        let [mut active_at, mut committed_at, mut refreshed_at] = [Instant::now(); 3];
        let mut buffer = Vec::new();
        while self.records_left() > 0 && !stop.is_asked() {
            if let Some(records) = self.reader.poll()? {
                if !self.write(&records, format, out, &mut buffer)? {
                    break;
                }
                active_at = Instant::now();
            } else if let Some(rebalance) = self.reader.rebalances.pop_front() {
                match rebalance {
                    Rebalance::Assign(names) => {
                        self.take(names).await?;
                        active_at = Instant::now();
                    }
                    Rebalance::Revoke { names, .. } => self.give_up(&names).await?,
                }
            } else if self.is_over(active_at.elapsed())? {
                break;
            } else {
                tokio::select! {
                    () = self.reader.wait(Instant::now() + TICK) => {}
                    () = stop.asked() => {}
                }
            }
            if committed_at.elapsed() >= COMMIT_INTERVAL {
                self.commit().await?;
                committed_at = Instant::now();
            }
            let interval =
                if self.source.missing().is_some() { EAGER_REFRESH_INTERVAL } else { REFRESH_INTERVAL };
            if refreshed_at.elapsed() >= interval {
                let changed = tokio::select! {
                    // An error from the cluster shows in the reading too, and is reported there.
                    changed = tokio::time::timeout(REFRESH_INTERVAL, self.source.refresh()) => matches!(changed, Ok(Ok(true))),
                    () = stop.asked() => false,
                };
                if changed {
                    self.follow().await?;
                    active_at = Instant::now();
                }
                refreshed_at = Instant::now();
            }
        }
        Ok(())
    }

    /// Commits what has been printed, and leaves the group.
    pub(super) async fn close(&mut self) -> Result<()> {
        if self.group.is_none() {
            return Ok(());
        }
        let committed = self.commit_last().await;
        self.reader.leave_group(Instant::now() + CLOSE_LIMIT).await?;
        committed
    }

    fn records_left(&self) -> usize {
        self.limits.max_messages.map_or(usize::MAX, |most| most - self.printed)
    }

    /// Returns false if nobody reads the output any more.
    fn write(&mut self, records: &Chunk, format: &Format, out: Output, buffer: &mut Vec<u8>) -> Result<bool> {
        buffer.clear();
        let (mut last, mut count, mut failure) = (None, 0, Ok(()));
        for record in records.iter().take(self.records_left()) {
            failure = format.push(record, buffer);
            if failure.is_err() {
                break;
            }
            (last, count) = (Some(record), count + 1);
        }
        if !out.write(buffer)? {
            return Ok(false);
        }
        self.printed += count;
        if let Some(last) = last {
            self.owe(TopicPartition::new(last.topic(), last.partition()), Position::after(last));
        }
        failure.map(|()| true)
    }

    /// A quiet period ends the command successfully only if it is known that there is nothing to read.
    fn is_over(&self, quiet_for: Duration) -> Result<bool> {
        let timed_out = self.limits.timeout_ms.is_some_and(|limit| quiet_for.as_millis() >= limit.into());
        if !timed_out && !self.limits.exit_at_end {
            return Ok(false);
        }
        match (self.source.missing(), self.reader.behind(), &self.group) {
            (Some(missing), ..) => Err(missing.into()),
            (_, _, Some(group)) if !self.has_joined && quiet_for >= JOIN_LIMIT => {
                Err(self.reader.stalled(format_args!("join group `{group}`")))
            }
            (_, Some(name), _) if quiet_for >= STALL_LIMIT => {
                Err(self.reader.stalled(format_args!("read {name}")))
            }
            // A new member's first assignment is empty while the others give partitions up.
            (_, None, _) if self.has_joined => {
                Ok(timed_out || self.reader.holds_any() || quiet_for >= STALL_LIMIT)
            }
            _ => Ok(false),
        }
    }

    /// Brings the subscription, or the partitions held, in line with the topics that exist.
    async fn follow(&mut self) -> Result<()> {
        if self.group.is_some() {
            self.reader.consumer.subscribe(&Vec::from_iter(self.source.topics().cloned()));
            return Ok(());
        }
        let mut added = self.source.partitions();
        added.retain(|name| !self.reader.holds(name));
        let starts = self.source.starts(added, &BTreeSet::new()).await?;
        self.reader.assign(starts);
        Ok(())
    }

    async fn take(&mut self, names: Vec<TopicPartition>) -> Result<()> {
        let all = Vec::from_iter(BTreeSet::from_iter(
            self.source.partitions().into_iter().chain(names.iter().cloned()),
        ));
        let stored = self.stored(&all).await?;
        let begun = stored.keys().map(|name| &name.topic).collect();
        let fresh = self
            .source
            .starts(all.iter().filter(|name| !stored.contains_key(name)).cloned().collect(), &begun)
            .await?;
        let start = |name| stored.get(name).map(|it| it.position).or_else(|| fresh.get(name).copied());
        self.reader.assign(names.iter().filter_map(|name| Some((name.clone(), start(name)?))));
        self.has_joined = true;
        // A topic that is new to the group gets a commit for every partition. Otherwise the next member would
        // conclude that its partitions were added later, and read them from their start.
        let taken = BTreeSet::from_iter(&names);
        for (name, start) in fresh {
            if taken.contains(&name) || !(begun.contains(&name.topic) || self.reader.holds(&name)) {
                self.owe(name, start);
            }
        }
        self.commit().await.map(drop)
    }

    async fn stored(&mut self, names: &[TopicPartition]) -> Result<Offsets> {
        let deadline = Instant::now() + STALL_LIMIT;
        loop {
            match self.reader.consumer.committed(names) {
                Ok(stored) => return Ok(stored),
                Err(error) if error.severity <= Severity::Fatal || Instant::now() >= deadline => {
                    bail!("cannot read the group's offsets: {error}");
                }
                Err(_) => tokio::time::sleep(TICK).await,
            }
        }
    }

    async fn give_up(&mut self, names: &[TopicPartition]) -> Result<()> {
        if let Some(reason) = self.commit().await? {
            note(format_args!("warning: records since the last commit may be read again: {reason}"));
        }
        self.reader.unassign(names);
        self.forget_others();
        Ok(())
    }

    fn owe(&mut self, name: TopicPartition, position: Position) {
        if self.may_commit {
            self.owed.insert(name, Committed { position, metadata: Vec::new() });
        }
    }

    /// Gives up on the partitions that the reader does not hold, since their next owner commits for them.
    /// Returns whether anything was owed for one.
    fn forget_others(&mut self) -> bool {
        let before = self.owed.len();
        self.owed.retain(|name, _| self.reader.holds(name));
        self.owed.len() < before
    }

    /// Commits what is owed, and waits for the answer. Returns why it failed, if the error is transient.
    async fn commit(&mut self) -> Result<Option<String>> {
        if self.owed.is_empty() {
            return Ok(None);
        }
        let answer = self.reader.commit(&self.owed).await;
        self.forget_others();
        let Some(failures) = answer? else {
            return Ok(Some("the group's coordinator does not answer".into()));
        };
        self.owed.retain(|name, _| failures.contains_key(name));
        match failures.values().min_by_key(|error| error.severity) {
            Some(error) if error.severity <= Severity::Fatal => bail!("cannot commit: {error}"),
            error => Ok(error.map(ToString::to_string)),
        }
    }

    /// A rebalance refuses commits, so it is answered first, without printing anything more.
    async fn commit_last(&mut self) -> Result<()> {
        let deadline = Instant::now() + CLOSE_LIMIT;
        while let Some(reason) = self.commit().await? {
            match self.reader.rebalances.pop_front() {
                Some(Rebalance::Assign(names)) => {
                    self.reader.assign(names.into_iter().map(|name| (name, Position::without_epoch(0))))
                }
                Some(Rebalance::Revoke { names, .. }) => self.reader.unassign(&names),
                None => self.reader.wait(Instant::now() + TICK).await,
            }
            if self.forget_others() || Instant::now() >= deadline {
                bail!("cannot commit, so the group will read some of these records again: {reason}");
            }
        }
        Ok(())
    }
}
