//! `groups --describe`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use serde::Serialize;

use crate::admin::Admin;
use crate::cli::output::{Output, fail_with, note};
use crate::cli::table::{Table, cell, commas, row};
use crate::client::admin::{GroupDescription, MemberDescription, PartitionOffsets, Positions};
use crate::record::{TopicName, TopicPartition};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupTable {
    Offsets,
    Members,
    State,
}

/// The columns that only `--verbose` adds.
const VERBOSE: [&str; 7] = [
    "LEADER-EPOCH",
    "CURRENT-EPOCH",
    "CURRENT-ASSIGNMENT",
    "TARGET-EPOCH",
    "TARGET-ASSIGNMENT",
    "GROUP-EPOCH",
    "TARGET-ASSIGNMENT-EPOCH",
];

/// Shown only for a group that has a static member.
const INSTANCE: &str = "GROUP-INSTANCE-ID";

#[derive(Serialize)]
struct GroupReport<'a> {
    #[serde(flatten)]
    group: &'a GroupDescription,
    offsets: Vec<PartitionLag<'a>>,
}

#[derive(Serialize)]
struct PartitionLag<'a> {
    topic: &'a TopicName,
    partition: i32,
    leader_epoch: Option<i32>,
    current_offset: Option<i64>,
    log_end_offset: Option<i64>,
    lag: Option<i64>,
    consumer_id: Option<&'a str>,
    host: Option<&'a str>,
    client_id: Option<&'a str>,
}

pub(super) async fn print(
    admin: &Admin,
    groups: Vec<(GroupDescription, Positions)>,
    view: GroupTable,
    verbose: bool,
    out: Output,
) -> Result<()> {
    let (groups, unknown): (Vec<_>, Vec<_>) = groups.into_iter().partition(|(group, _)| group.exists());
    let mut ends = BTreeMap::new();
    if view == GroupTable::Offsets || out.json {
        let all = groups.iter().flat_map(|(group, commits)| partitions(group, commits)).cloned();
        ends = admin.high_watermarks(&Vec::from_iter(all)).await?;
    }
    let described: Vec<_> = groups
        .iter()
        .map(|(group, commits)| GroupReport { group, offsets: progress(group, commits, &ends) })
        .collect();
    if out.json {
        out.print(&described, String::new)?;
    }
    for description in described.iter().filter(|_| !out.json) {
        let listing = &description.group.listing;
        match listing.state.as_str() {
            "Stable" => {}
            "Empty" => note(format_args!("Consumer group '{}' has no active members.", listing.group)),
            _ => note(format_args!("Warning: Consumer group '{}' is rebalancing.", listing.group)),
        }
        out.write(format!("\n{}", table(description, view, verbose, out)).as_bytes())?;
    }
    fail_with(
        unknown.iter().map(|(group, _)| anyhow!("group `{}` does not exist", group.listing.group)).collect(),
    )
}

fn partitions<'a>(group: &'a GroupDescription, commits: &'a Positions) -> BTreeSet<&'a TopicPartition> {
    commits.keys().chain(group.members.iter().flat_map(|member| &member.assignment)).collect()
}

fn progress<'a>(
    group: &'a GroupDescription,
    commits: &'a Positions,
    ends: &PartitionOffsets,
) -> Vec<PartitionLag<'a>> {
    let owners: BTreeMap<&TopicPartition, &MemberDescription> = group
        .members
        .iter()
        .flat_map(|member| member.assignment.iter().map(move |name| (name, member)))
        .collect();
    let of = |name: &'a TopicPartition| {
        let (commit, end, owner) = (commits.get(name), ends.get(name).copied(), owners.get(name));
        PartitionLag {
            topic: &name.topic,
            partition: name.partition,
            leader_epoch: commit.map(|it| it.epoch).filter(|epoch| *epoch >= 0),
            current_offset: commit.map(|it| it.offset),
            log_end_offset: end,
            lag: end.zip(commit).map(|(end, commit)| end - commit.offset),
            consumer_id: owner.map(|it| &it.consumer_id[..]),
            host: owner.map(|it| &it.host[..]),
            client_id: owner.map(|it| &it.client_id[..]),
        }
    };
    partitions(group, commits).into_iter().map(of).collect()
}

fn table(
    GroupReport { group, offsets }: &GroupReport<'_>,
    view: GroupTable,
    verbose: bool,
    out: Output,
) -> String {
    // The admin client does not report the epochs of the `consumer` protocol.
    let (name, unknown) = (&group.listing.group, "-");
    let (heading, rows): (&str, Vec<Vec<String>>) = match view {
        GroupTable::Offsets => (
            "GROUP,TOPIC,PARTITION,LEADER-EPOCH,CURRENT-OFFSET,LOG-END-OFFSET,LAG,CONSUMER-ID,HOST,CLIENT-ID",
            Vec::from_iter(offsets.iter().map(|it| {
                let [current, end, lag] = [it.current_offset, it.log_end_offset, it.lag].map(cell);
                let [owner, host, client] = [it.consumer_id, it.host, it.client_id].map(cell);
                row![
                    name,
                    it.topic,
                    it.partition,
                    cell(it.leader_epoch),
                    current,
                    end,
                    lag,
                    owner,
                    host,
                    client
                ]
            })),
        ),
        GroupTable::Members => (
            "GROUP,CONSUMER-ID,GROUP-INSTANCE-ID,HOST,CLIENT-ID,#PARTITIONS,CURRENT-EPOCH,CURRENT-ASSIGNMENT,TARGET-EPOCH,TARGET-ASSIGNMENT",
            Vec::from_iter(group.members.iter().map(|it| {
                let [id, host, client] = [&it.consumer_id, &it.host, &it.client_id].map(Some).map(cell);
                let (instance, count) = (cell(it.group_instance_id.as_ref()), it.assignment.len());
                let [current, target] = [Some(&it.assignment), it.target_assignment.as_ref()]
                    .map(|it| cell(it.map(|it| by_topic(it))));
                row![name, id, instance, host, client, count, unknown, current, unknown, target]
            })),
        ),
        GroupTable::State => {
            let coordinator =
                group.coordinator.as_ref().map(|it| format!("{}:{}  ({})", it.host, it.port, it.id));
            let (strategy, state) = (cell(Some(&group.assignment_strategy)), &group.listing.state);
            (
                "GROUP,COORDINATOR (ID),ASSIGNMENT-STRATEGY,STATE,GROUP-EPOCH,TARGET-ASSIGNMENT-EPOCH,#MEMBERS",
                vec![row![name, cell(coordinator), strategy, state, unknown, unknown, group.members.len()]],
            )
        }
    };
    let has_static_member = group.members.iter().any(|member| member.group_instance_id.is_some());
    let is_shown =
        |column: &str| (verbose || !VERBOSE.contains(&column)) && (has_static_member || column != INSTANCE);
    Table::showing(out, &Vec::from_iter(heading.split(',')), is_shown).lines(rows)
}

/// As in `orders:0,1;refunds:2`.
fn by_topic(sorted: &[TopicPartition]) -> String {
    let topic = |names: &[TopicPartition]| {
        format!("{}:{}", names[0].topic, commas(names.iter().map(|it| it.partition)))
    };
    sorted.chunk_by(|a, b| a.topic == b.topic).map(topic).collect::<Vec<_>>().join(";")
}
