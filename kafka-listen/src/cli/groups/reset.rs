//! `groups --reset-offsets`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use jiff::Timestamp;

use super::csv::{self, OffsetReset};
use crate::admin::{Admin, OffsetSpec};
use crate::cli::output::{Output, fail_with, note};
use crate::cli::selection::{TopicScope, partitions_in};
use crate::cli::table::{Table, cell, row};
use crate::cli::time;
use crate::client::admin::{GroupDescription, PartitionOffsets, Positions};
use crate::record::TopicPartition;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "With --reset-offsets", group = ArgGroup::new("target"))]
#[command(group = ArgGroup::new("reset").multiple(true).conflicts_with_all(["list", "describe", "delete", "delete_offsets"]).args([
    "to_offset", "to_earliest", "to_latest", "to_current", "to_datetime", "by_duration", "shift_by", "from_file",
    "all_topics", "dry_run", "execute", "export",
]))]
pub(super) struct Reset {
    /// To this offset
    #[arg(long, group = "target", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the start of the log
    #[arg(long, group = "target")]
    to_earliest: bool,
    /// To the end of the log
    #[arg(long, group = "target")]
    to_latest: bool,
    /// To where the group is, or else the end of the log
    #[arg(long, group = "target")]
    to_current: bool,
    /// To the first record from this time on, as in 2031-05-17T09:30:00.000; UTC unless it has an offset
    #[arg(long, group = "target", value_name = "TIME", value_parser = time::moment)]
    to_datetime: Option<Timestamp>,
    /// To the first record from this long ago on, as in PT2H30M
    #[arg(long, group = "target", value_name = "DURATION", value_parser = time::ago)]
    by_duration: Option<Timestamp>,
    /// By this many offsets, forwards or backwards
    #[arg(long, group = "target", value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// To the offsets in a file that --export wrote
    #[arg(long, group = "target", value_name = "FILE", conflicts_with_all = ["topic", "all_topics"])]
    from_file: Option<PathBuf>,
    /// In every partition that the group has a commit for
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,
    /// Only print the new offsets, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
    /// Commit the new offsets
    #[arg(long)]
    execute: bool,
    /// Print them as CSV
    #[arg(long)]
    export: bool,
}

/// Offsets in the logs of all the partitions that are being reset.
struct LogBounds {
    starts: PartitionOffsets,
    ends: PartitionOffsets,
    /// The offset of the first record from the given time on, where there is one.
    at_time: PartitionOffsets,
}

impl Reset {
    pub(super) async fn run(
        &self,
        admin: &Admin,
        names: &[String],
        scopes: &[TopicScope],
        out: Output,
    ) -> Result<()> {
        ensure!(
            self.all_topics || !scopes.is_empty() || self.from_file.is_some(),
            "--reset-offsets needs --topic or --all-topics"
        );
        let file = self.from_file.as_deref().map(csv::read).transpose()?.unwrap_or_default();
        let (scoped, groups) = (partitions_in(admin, scopes).await?, admin.describe_groups(names).await?);
        let committed = groups.iter().flat_map(|(_, commits)| commits.keys()).filter(|_| self.all_topics);
        let all = scoped.iter().chain(committed).chain(file.iter().map(|line| &line.name));
        let logs = self.look_up(admin, all.cloned().collect()).await?;

        let (mut moves, mut errors) = (Vec::new(), Vec::new());
        for (group, commits) in &groups {
            let name = &group.listing.group;
            let reset = async {
                let offsets = self.plan(group, commits, &scoped, &file, &logs)?;
                if self.execute {
                    admin.commit(name, offsets.clone()).await?;
                }
                anyhow::Ok(offsets)
            };
            let line = |(partition, new_offset)| OffsetReset {
                group: Some(name.clone()),
                name: partition,
                new_offset,
            };
            match reset.await {
                Ok(offsets) => moves.extend(offsets.into_iter().map(line)),
                Err(error) => errors.push(error),
            }
        }
        if !moves.is_empty() || errors.is_empty() {
            self.print(&moves, names.len() > 1, out)?;
        }
        fail_with(errors)
    }

    async fn look_up(&self, admin: &Admin, partitions: Vec<TopicPartition>) -> Result<LogBounds> {
        let ends = admin.high_watermarks(&partitions).await?;
        let readable = Vec::from_iter(ends.keys().cloned());
        let at_time = match self.to_datetime.or(self.by_duration) {
            Some(time) => admin.offsets(&readable, OffsetSpec::Time(SystemTime::try_from(time)?)).await?,
            None => PartitionOffsets::new(),
        };
        Ok(LogBounds { starts: admin.offsets(&readable, OffsetSpec::Earliest).await?, ends, at_time })
    }

    fn plan(
        &self,
        group: &GroupDescription,
        commits: &Positions,
        scoped: &[TopicPartition],
        file: &[OffsetReset],
        logs: &LogBounds,
    ) -> Result<PartitionOffsets> {
        let (group_name, state) = (&group.listing.group, &group.listing.state);
        ensure!(
            !group.is_active(),
            "cannot reset group `{group_name}` while it is active (its state is {state}); stop its consumers first"
        );
        ensure!(group.exists() || !self.all_topics, "group `{group_name}` does not exist");
        let lines = file.iter().filter(|line| line.group.as_ref().is_none_or(|group| group == group_name));
        let given: BTreeMap<_, _> = lines.map(|line| (&line.name, line.new_offset)).collect();
        ensure!(
            self.from_file.is_none() || !given.is_empty(),
            "the file has no offsets for group `{group_name}`"
        );

        let mut offsets = PartitionOffsets::new();
        for name in
            scoped.iter().chain(commits.keys().filter(|_| self.all_topics)).chain(given.keys().copied())
        {
            let bounds = logs.starts.get(name).zip(logs.ends.get(name));
            let (&start, &end) =
                bounds.with_context(|| format!("partition {name} does not exist, or has no leader"))?;
            let current = commits.get(name).map(|commit| commit.offset);
            let wanted = match (self.to_offset.or(given.get(name).copied()), self.shift_by) {
                (Some(offset), _) => offset,
                (_, Some(shift)) => {
                    let current = current
                        .with_context(|| format!("group `{group_name}` has no commit for {name} to shift"))?;
                    current.saturating_add(shift)
                }
                _ if self.to_earliest => start,
                _ if self.to_current => current.unwrap_or(end),
                _ => logs.at_time.get(name).copied().unwrap_or(end),
            };
            let offset = wanted.min(end).max(start);
            if offset != wanted {
                note(format_args!(
                    "warning: {name} runs from {start} to {end}, so {offset} takes the place of {wanted}"
                ));
            }
            offsets.insert(name.clone(), offset);
        }
        Ok(offsets)
    }

    fn print(&self, moves: &[OffsetReset], has_several_groups: bool, out: Output) -> Result<()> {
        if !self.execute && !self.dry_run {
            note("This is a dry run. Add --execute to commit these offsets.");
        }
        let row = |OffsetReset { group, name, new_offset }: &OffsetReset| {
            row![cell(group.as_ref()), name.topic, name.partition, new_offset]
        };
        out.print(&moves, || {
            if self.export {
                return moves.iter().map(|it| csv::line(it, has_several_groups)).collect();
            }
            let mut table = Table::new(out, &["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET"]);
            format!("\n{}", table.lines(moves.iter().map(row)))
        })
    }
}
