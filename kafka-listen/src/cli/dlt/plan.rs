//! Decides the topic and the group that a letter is replayed to, or why it is held back.

use std::collections::HashMap;

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::admin::Admin;
use crate::cli::output::note;
use crate::cli::selection::topic_name;
use crate::record::{ProducerRecord, TopicName};
use crate::recovery::Letter;

#[derive(Args)]
pub(super) struct ReplayRules {
    /// Send them to this topic, and not to where they came from
    #[arg(long, value_name = "TOPIC", value_parser = topic_name)]
    to: Option<TopicName>,
    /// Have this group handle them, and not the one that failed
    #[arg(long, value_name = "GROUP", value_parser = NonEmptyStringValueParser::new())]
    for_group: Option<String>,
    /// Have every group handle them
    #[arg(long, conflicts_with = "for_group")]
    for_all_groups: bool,
    /// Hold back a record that has been replayed this many times, and has failed each time
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_replays: u32,
    /// Send to a compacted topic, where an old record replaces newer ones with its key
    #[arg(long)]
    allow_compacted: bool,
}

/// Why a letter stays where it is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum HoldReason {
    #[error("no header names the topic; give --to")]
    NoTopic,
    #[error("no header names the group that failed; give --for-group or --for-all-groups")]
    NoGroup,
    #[error("the replay would go to the dead-letter topic itself; give another with --to")]
    OwnTopic,
    #[error("every replay so far has failed again; raise --max-replays to go on")]
    TooOften,
    #[error("topic `{0}` does not exist")]
    Missing(TopicName),
    #[error("`{0}` is compacted, so a replay would replace newer records; give --allow-compacted")]
    Compacted(TopicName),
    #[error("too large for `{0}`; raise its max.message.bytes")]
    TooLarge(TopicName),
}

pub(super) struct Route<'a> {
    pub(super) letter: Letter<'a>,
    pub(super) topic: TopicName,
    partition: Option<i32>,
    /// `None` means every group.
    pub(super) group: Option<&'a str>,
}

impl Route<'_> {
    /// The copy gets a new timestamp, since the old one may be past the topic's retention.
    pub(super) fn record(&self) -> ProducerRecord<Option<&[u8]>, Option<&[u8]>> {
        let headers = self.letter.replay_headers(&self.topic, self.group);
        let bare = ProducerRecord::new(&self.topic, self.letter.record.value()).key(self.letter.record.key());
        ProducerRecord { partition: self.partition, headers, ..bare }
    }
}

pub(super) struct Planner<'a> {
    rules: &'a ReplayRules,
    admin: &'a Admin,
    /// The partition count of each topic that has been described, or why letters for it are held back.
    targets: HashMap<TopicName, Result<i32, HoldReason>>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(rules: &'a ReplayRules, admin: &'a Admin) -> Self {
        Self { rules, admin, targets: HashMap::new() }
    }

    pub(super) async fn route<'l>(&mut self, letter: Letter<'l>) -> Result<Result<Route<'l>, HoldReason>>
    where
        'a: 'l,
    {
        let rules = self.rules;
        let Some(topic) = rules.to.as_deref().or(letter.topic) else { return Ok(Err(HoldReason::NoTopic)) };
        // On another topic, no group has had the record yet.
        let goes_back = letter.topic.is_none_or(|origin| origin == topic);
        let is_for_one = goes_back && !rules.for_all_groups;
        let group = rules.for_group.as_deref().or(letter.group.filter(|_| is_for_one));
        if *letter.record.topic() == topic {
            return Ok(Err(HoldReason::OwnTopic));
        } else if letter.replays >= rules.max_replays {
            return Ok(Err(HoldReason::TooOften));
        } else if is_for_one && group.is_none() {
            return Ok(Err(HoldReason::NoGroup));
        }
        if !self.targets.contains_key(topic) {
            self.targets.insert(topic.into(), self.check_target(topic.into()).await?);
        }
        let (topic, partitions) = self.targets.get_key_value(topic).expect("it was just added");
        Ok(partitions.clone().map(|partitions| {
            let partition =
                letter.partition.filter(|partition| goes_back && (0..partitions).contains(partition));
            Route { letter, topic: topic.clone(), partition, group }
        }))
    }

    async fn check_target(&self, topic: TopicName) -> Result<Result<i32, HoldReason>> {
        let Some(layout) = self.admin.layouts(std::slice::from_ref(&topic)).await?.remove(&topic) else {
            return Ok(Err(HoldReason::Missing(topic)));
        };
        let policy = self.admin.setting(&topic, "cleanup.policy").await?;
        if policy.is_none() {
            note(format_args!(
                "warning: cannot read the settings of `{topic}`, so it is taken to be uncompacted"
            ));
        }
        let is_compacted = policy.is_some_and(|policy| policy.contains("compact"));
        Ok(if is_compacted && !self.rules.allow_compacted {
            Err(HoldReason::Compacted(topic))
        } else {
            Ok(layout.partition_count())
        })
    }
}
