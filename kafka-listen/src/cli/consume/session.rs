//! The loop of `consume`: print records, follow the group and the topics, and know when to end.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::commits::ConsoleCommits;
use super::format::Format;
use super::source::Source;
use crate::cli::output::{Output, note};
use crate::cli::reader::{Reader, Records, STALL_LIMIT, Step};
use crate::cli::stop::Interrupt;
use crate::client::consumer::{Offsets, Rebalance, Severity};
use crate::config::KafkaConfig;
use crate::policy::window::Position;
use crate::record::TopicPartition;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Between two looks for new topics and partitions, and the same while there is nothing to read at all.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const EAGER_REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// A group waits 45 s for a member that was killed.
const JOIN_LIMIT: Duration = Duration::from_secs(60);

/// For the last commit, and again for leaving the group.
const CLOSE_LIMIT: Duration = Duration::from_secs(10);

/// Records, events and signals end a wait sooner.
const TICK: Duration = Duration::from_millis(100);

/// When to end.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) records: u64,
    /// With everything read, and nothing new for this long.
    pub(super) quiet: Option<Duration>,
    pub(super) at_end: bool,
}

pub(super) struct Session {
    reader: Reader,
    source: Source,
    group: Option<String>,
    /// `None` if nothing is to be committed.
    commits: Option<ConsoleCommits>,
    has_joined: bool,
    pub(super) printed: u64,
}

impl Session {
    pub(super) fn new(
        config: &KafkaConfig,
        group: Option<&str>,
        may_commit: bool,
        source: Source,
    ) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(config, group, source.partitions().len())?,
            source,
            group: group.map(str::to_owned),
            commits: (group.is_some() && may_commit).then(ConsoleCommits::default),
            has_joined: group.is_none(),
            printed: 0,
        })
    }

    pub(super) async fn print(
        &mut self,
        format: &Format,
        out: Output,
        limits: Limits,
        mut stop: Interrupt,
    ) -> Result<()> {
        match self.source.missing() {
            Some(missing) if limits.at_end => return Err(missing.into()),
            Some(missing) => note(format_args!("warning: {missing}; waiting for it")),
            None => self.follow().await?,
        }
        let [mut active_at, mut committed_at, mut refreshed_at] = [Instant::now(); 3];
        let mut buffer = Vec::new();
        while self.printed < limits.records && !stop.is_asked() {
            match self.reader.poll()? {
                Some(Step::Records(records)) => {
                    if !self.write(&records, limits.records, format, out, &mut buffer)? {
                        break;
                    }
                    active_at = Instant::now();
                }
                Some(Step::Rebalance(Rebalance::Assign(names))) => {
                    self.take(names).await?;
                    active_at = Instant::now();
                }
                Some(Step::Rebalance(Rebalance::Revoke { names, .. })) => self.give_up(&names).await?,
                None if self.is_over(limits, active_at.elapsed())? => break,
                None => tokio::select! {
                    () = self.reader.wait(Instant::now() + TICK) => {}
                    () = stop.asked() => {}
                },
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
        let deadline = Instant::now() + CLOSE_LIMIT;
        self.reader.consumer.close(deadline, false);
        while !self.reader.is_closed && Instant::now() < deadline {
            self.reader.wait(deadline).await;
            self.reader.take_events()?;
        }
        committed
    }

    /// Returns false if nobody reads the output any more.
    fn write(
        &mut self,
        records: &Records,
        most: u64,
        format: &Format,
        out: Output,
        buffer: &mut Vec<u8>,
    ) -> Result<bool> {
        buffer.clear();
        let (mut last, mut count, mut failure) = (None, 0, Ok(()));
        for record in records.iter().take(usize::try_from(most - self.printed).unwrap_or(usize::MAX)) {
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
        if let (Some(commits), Some(last)) = (&mut self.commits, last) {
            commits.owe(TopicPartition::new(last.topic(), last.partition()), Position::after(last));
        }
        failure.map(|()| true)
    }

    /// Silence ends the command well only if it is known that there is nothing to read.
    fn is_over(&self, limits: Limits, quiet_for: Duration) -> Result<bool> {
        let timed_out = limits.quiet.is_some_and(|limit| quiet_for >= limit);
        if !timed_out && !limits.at_end {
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
        if let Some(commits) = &mut self.commits {
            // For every partition of a topic that is new to the group, or the next member would take its own for added ones.
            let taken = BTreeSet::from_iter(&names);
            let is_first = |name: &TopicPartition| {
                taken.contains(name) || !(begun.contains(&name.topic) || self.reader.holds(name))
            };
            let first = fresh.into_iter().filter(|(name, _)| is_first(name));
            first.for_each(|(name, start)| commits.owe(name, start));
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
        self.commits.iter_mut().for_each(|commits| _ = commits.forget_others(&self.reader));
        Ok(())
    }

    /// Returns why it failed, if that may pass.
    async fn commit(&mut self) -> Result<Option<String>> {
        let Some(commits) = &mut self.commits else { return Ok(None) };
        let failure = commits.settle(&mut self.reader).await;
        commits.forget_others(&self.reader);
        failure
    }

    /// A rebalance refuses commits, and has to be seen through first.
    async fn commit_last(&mut self) -> Result<()> {
        let deadline = Instant::now() + CLOSE_LIMIT;
        while let Some(reason) = self.commit().await? {
            self.answer_group().await?;
            let is_lost = self.commits.as_mut().is_some_and(|commits| commits.forget_others(&self.reader));
            if is_lost || Instant::now() >= deadline {
                bail!("cannot commit, so the group will read some of these records again: {reason}");
            }
        }
        Ok(())
    }

    /// Answers the group without printing or committing.
    async fn answer_group(&mut self) -> Result<()> {
        match self.reader.next_rebalance()? {
            Some(Rebalance::Assign(names)) => {
                self.reader.assign(names.into_iter().map(|name| (name, Position::without_epoch(0))))
            }
            Some(Rebalance::Revoke { names, .. }) => self.reader.unassign(&names),
            None => self.reader.wait(Instant::now() + TICK).await,
        }
        Ok(())
    }
}
