//! `groups`, modelled on `kafka-consumer-groups`.

mod csv;
mod describe;
mod reset;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use serde_json::json;

use self::describe::GroupTable;
use super::connection::Connection;
use super::output::{Output, fail_with};
use super::selection::{TopicScope, partitions_in};
use super::table::{Table, row};
use crate::admin::Admin;
use crate::client::admin::GroupListing;
use crate::record::TopicPartition;

const STATES: &[&str] = &["Stable", "Empty", "PreparingRebalance", "CompletingRebalance", "Dead", "Unknown"];
const TYPES: &[&str] = &["Classic", "Consumer"];

#[derive(Args)]
#[command(group = ArgGroup::new("action").required(true), group = ArgGroup::new("which"))]
pub(super) struct GroupsCommand {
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
    topic: Vec<TopicScope>,
    /// With --describe, print the commits, which is the default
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

impl GroupsCommand {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        ensure!(
            self.list || self.state.as_ref().is_none_or(Vec::is_empty),
            "--state takes states only with --list"
        );
        let mut admin = connection.admin().await?;
        if let Some(millis) = self.timeout {
            admin = admin.with_timeout(Duration::from_millis(millis.into()));
        }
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
            // A group that was listed a moment ago may have been deleted since.
            groups.retain(|(group, _)| group.exists() || !self.all_groups);
            let view = match (self.members, self.state) {
                (true, _) => GroupTable::Members,
                (_, Some(_)) => GroupTable::State,
                _ => GroupTable::Offsets,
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
        let is_shown = |column: &str| match column {
            "TYPE" => self.kind.is_some(),
            "STATE" => self.state.is_some(),
            _ => true,
        };
        let rows = groups.iter().map(|it| row![it.group, it.kind, it.state]);
        out.print(&groups, || Table::showing(out, &["GROUP", "TYPE", "STATE"], is_shown).lines(rows))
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

async fn delete_offsets(admin: &Admin, group: &str, scopes: &[TopicScope], out: Output) -> Result<()> {
    let partitions = partitions_in(admin, scopes).await?;
    let refused = admin.delete_commits(group, partitions.clone()).await?;
    let results: Vec<_> = partitions
        .iter()
        .map(|name| json!({ "topic": name.topic, "partition": name.partition, "error": refused.get(name) }))
        .collect();
    let row = |name: &TopicPartition| {
        let status =
            refused.get(name).map_or_else(|| "Successful".to_owned(), |reason| format!("Error: {reason}"));
        row![name.topic, name.partition, status]
    };
    out.print(&results, || {
        Table::new(out, &["TOPIC", "PARTITION", "STATUS"]).lines(partitions.iter().map(row))
    })?;
    match refused.first_key_value() {
        Some((name, reason)) => bail!("cannot delete the offset of group `{group}` for {name}: {reason}"),
        None => Ok(()),
    }
}
