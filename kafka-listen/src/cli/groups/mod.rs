//! `groups`, after `kafka-consumer-groups`.

mod csv;
mod describe;
mod reset;

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use serde_json::json;

use self::describe::View;
use super::output::note;
use super::selection::{self, topic_name};
use super::table::Table;
use super::{Connection, Output};
use crate::admin::Admin;
use crate::client::admin::GroupListing;
use crate::record::{TopicName, TopicPartition};

const STATES: &[&str] = &["Stable", "Empty", "PreparingRebalance", "CompletingRebalance", "Dead", "Unknown"];
const TYPES: &[&str] = &["Classic", "Consumer"];

#[derive(Args)]
#[command(group = ArgGroup::new("action").required(true), group = ArgGroup::new("which"))]
pub(super) struct Groups {
    /// Print the names of groups
    #[arg(long, group = "action", conflicts_with = "which")]
    list: bool,
    /// Print each partition's commit, lag and owner
    #[arg(long, group = "action", requires = "which")]
    describe: bool,
    /// Move the commits of groups that have no members. A dry run, unless --execute
    #[arg(long, group = "action", requires_all = ["which", "target"])]
    reset_offsets: bool,
    /// Delete groups that have no members, with their commits
    #[arg(long, group = "action", requires = "which")]
    delete: bool,
    /// Delete one group's commits for some topics
    #[arg(long, group = "action", requires_all = ["group", "topic"], conflicts_with = "all_groups")]
    delete_offsets: bool,

    /// A group; may be repeated
    #[arg(long, short, group = "which", value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// Every group
    #[arg(long, group = "which")]
    all_groups: bool,
    /// A topic, or some of its partitions as in orders:0,2; may be repeated
    #[arg(long, short, conflicts_with_all = ["list", "describe", "delete"])]
    topic: Vec<Scope>,
    /// With --describe, print the commits, as it does anyway
    #[arg(long, conflicts_with_all = ["members", "state", "list", "reset_offsets", "delete", "delete_offsets"])]
    offsets: bool,
    /// With --describe, print the members
    #[arg(long, conflicts_with_all = ["state", "list", "reset_offsets", "delete", "delete_offsets"])]
    members: bool,
    /// With --describe, print the state. With --list, add it, and keep to these states if any are given
    #[arg(long, value_name = "STATES", num_args = 0..=1, value_delimiter = ',')]
    #[arg(value_parser = |text: &str| one_of(STATES, text), conflicts_with_all = ["reset_offsets", "delete", "delete_offsets"])]
    state: Option<Vec<&'static str>>,
    /// With --list, add the type, and keep to these types if any are given
    #[arg(long = "type", value_name = "TYPES", num_args = 0..=1, value_delimiter = ',')]
    #[arg(value_parser = |text: &str| one_of(TYPES, text), conflicts_with = "which")]
    kind: Option<Vec<&'static str>>,
    /// With --describe, print more columns
    #[arg(long)]
    verbose: bool,
    /// How long each request may take
    #[arg(long, value_name = "MS")]
    timeout: Option<u32>,
    #[command(flatten)]
    reset: reset::Reset,
}

fn one_of(names: &[&'static str], text: &str) -> Result<&'static str, String> {
    let found = names.iter().find(|name| name.eq_ignore_ascii_case(&text.trim().replace('_', "")));
    found.copied().ok_or_else(|| format!("it is one of {}", names.join(", ")))
}

/// A topic, or the partitions of it that are listed.
#[derive(Clone)]
struct Scope {
    topic: TopicName,
    partitions: Vec<i32>,
}

impl FromStr for Scope {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((topic, numbers)) = text.split_once(':') else {
            return Ok(Self { topic: topic_name(text)?, partitions: Vec::new() });
        };
        let partitions = numbers.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>();
        Ok(Self {
            topic: topic_name(topic)?,
            partitions: partitions.context("write partitions as in orders:0,2")?,
        })
    }
}

/// The partitions of `scopes`, which must all exist.
async fn partitions_in(admin: &Admin, scopes: &[Scope]) -> Result<Vec<TopicPartition>> {
    let layouts =
        selection::existing(admin, scopes.iter().map(|scope| scope.topic.clone()).collect()).await?;
    let mut found = BTreeSet::new();
    for Scope { topic, partitions } in scopes {
        let all = layouts[topic].partitions.iter().map(|it| it.partition).filter(|_| partitions.is_empty());
        for partition in all.chain(partitions.iter().copied()) {
            found.insert(selection::partition(&layouts, topic, partition)?);
        }
    }
    Ok(found.into_iter().collect())
}

/// Reports what failed for some groups, after the others have been seen to.
fn fail_with(mut errors: Vec<anyhow::Error>) -> Result<()> {
    let last = errors.pop();
    errors.iter().for_each(|error| note(format_args!("error: {error:#}")));
    last.map_or(Ok(()), Err)
}

impl Groups {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        ensure!(
            self.list || self.state.as_ref().is_none_or(Vec::is_empty),
            "--state takes states only with --list"
        );
        let admin = connection.admin().await?;
        let admin = self
            .timeout
            .into_iter()
            .fold(admin, |admin, millis| admin.with_timeout(Duration::from_millis(millis.into())));
        if self.list {
            return self.print_list(admin.groups().await?, out);
        }
        let names: Vec<String> = if self.all_groups {
            admin.groups().await?.into_iter().map(|listing| listing.group).collect()
        } else {
            BTreeSet::from_iter(self.group).into_iter().collect()
        };
        if self.describe {
            let mut groups = admin.describe_groups(&names).await?;
            // One that was listed a moment ago may have gone since.
            groups.retain(|(group, _)| group.exists() || !self.all_groups);
            let view = match (self.members, self.state) {
                (true, _) => View::Members,
                (_, Some(_)) => View::State,
                _ => View::Offsets,
            };
            describe::print(&admin, groups, view, self.verbose, out).await
        } else if self.reset_offsets {
            self.reset.run(&admin, &names, &self.topic, out).await
        } else if self.delete {
            delete(&admin, &names, out).await
        } else {
            let [group] = &names[..] else { bail!("--delete-offsets takes one --group") };
            delete_offsets(&admin, group, &self.topic, out).await
        }
    }

    fn print_list(&self, mut groups: Vec<GroupListing>, out: Output) -> Result<()> {
        let allows = |wanted: &Option<Vec<&str>>, name: &str| {
            wanted.as_ref().is_none_or(|it| it.is_empty() || it.contains(&name))
        };
        groups.retain(|group| allows(&self.state, &group.state) && allows(&self.kind, &group.kind));
        let shown = [true, self.kind.is_some(), self.state.is_some()];
        let pick = |cells: [&str; 3]| -> Vec<String> {
            cells
                .into_iter()
                .zip(shown)
                .filter(|(_, shown)| *shown)
                .map(|(cell, _)| cell.to_owned())
                .collect()
        };
        let rows = groups.iter().map(|it| pick([&it.group, &it.kind, &it.state]));
        out.print(&groups, || match &pick(["GROUP", "TYPE", "STATE"])[..] {
            [_] => Table::bare(out).lines(rows),
            heading => Table::new(out, heading).lines(rows),
        })
    }
}

async fn delete(admin: &Admin, groups: &[String], out: Output) -> Result<()> {
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for group in groups {
        match admin.delete_group(group).await {
            Ok(()) => deleted.push(group),
            Err(error) => errors.push(error.into()),
        }
    }
    let quoted = deleted.iter().map(|group| format!("'{group}'")).collect::<Vec<_>>().join(", ");
    out.print(&json!({ "deleted": deleted }), || match (deleted.is_empty(), errors.is_empty()) {
        (true, _) => String::new(),
        (_, true) => format!("Deletion of requested consumer groups ({quoted}) was successful.\n"),
        (_, false) => format!("These consumer groups were deleted successfully: {quoted}\n"),
    })?;
    fail_with(errors)
}

async fn delete_offsets(admin: &Admin, group: &str, scopes: &[Scope], out: Output) -> Result<()> {
    let partitions = partitions_in(admin, scopes).await?;
    let refused = admin.delete_commits(group, partitions.clone()).await?;
    let results: Vec<_> = partitions
        .iter()
        .map(|name| json!({ "topic": name.topic, "partition": name.partition, "error": refused.get(name) }))
        .collect();
    let row = |name: &TopicPartition| {
        let status =
            refused.get(name).map_or_else(|| "Successful".to_owned(), |reason| format!("Error: {reason}"));
        vec![name.topic.to_string(), name.partition.to_string(), status]
    };
    out.print(&results, || {
        Table::new(out, &["TOPIC", "PARTITION", "STATUS"]).lines(partitions.iter().map(row))
    })?;
    match refused.first_key_value() {
        Some((name, reason)) => bail!("cannot delete the offset of group `{group}` for {name}: {reason}"),
        None => Ok(()),
    }
}
