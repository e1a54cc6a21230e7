//! Where a letter goes back to and for whom, or why it is held back.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::admin::Admin;
use crate::cli::output::note;
use crate::cli::selection::topic_name;
use crate::record::{ProducerRecord, TopicName};
use crate::recovery::Letter;

#[derive(Args)]
pub(super) struct Rules {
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
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    NoTopic,
    NoGroup,
    OwnTopic,
    TooOften,
    Missing(TopicName),
    Compacted(TopicName),
    TooLarge(TopicName),
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoTopic => f.write_str("no header names the topic; give --to"),
            Self::NoGroup => {
                f.write_str("no header names the group that failed; give --for-group or --for-all-groups")
            }
            Self::OwnTopic => {
                f.write_str("the replay would go to the dead-letter topic itself; give another with --to")
            }
            Self::TooOften => {
                f.write_str("every replay so far has failed again; raise --max-replays to go on")
            }
            Self::Missing(topic) => write!(f, "topic `{topic}` does not exist"),
            Self::Compacted(topic) => {
                write!(
                    f,
                    "`{topic}` is compacted, so a replay would replace newer records; give --allow-compacted"
                )
            }
            Self::TooLarge(topic) => write!(f, "too large for `{topic}`; raise its max.message.bytes"),
        }
    }
}

pub(super) struct Route<'a> {
    pub(super) letter: Letter<'a>,
    pub(super) topic: TopicName,
    partition: Option<i32>,
    /// `None` for all.
    pub(super) group: Option<&'a str>,
}

impl Route<'_> {
    /// It has the time of the replay, since the old one may be past the topic's retention.
    pub(super) fn record(&self) -> ProducerRecord<Option<&[u8]>, Option<&[u8]>> {
        let (key, value) = (self.letter.record.key(), self.letter.record.value());
        let headers = self.letter.replay_headers(&self.topic, self.group);
        ProducerRecord {
            topic: self.topic.clone(),
            partition: self.partition,
            timestamp: None,
            key,
            value,
            headers,
        }
    }
}

pub(super) struct Planner<'a> {
    rules: &'a Rules,
    admin: &'a Admin,
    /// The partition count of each topic that has been looked at, if it may be sent to.
    targets: HashMap<TopicName, Result<i32, Hold>>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(rules: &'a Rules, admin: &'a Admin) -> Self {
        Self { rules, admin, targets: HashMap::new() }
    }

    pub(super) async fn route<'l>(&mut self, letter: Letter<'l>) -> Result<Result<Route<'l>, Hold>>
    where
        'a: 'l,
    {
        let rules = self.rules;
        let Some(topic) = rules.to.as_deref().or(letter.topic) else { return Ok(Err(Hold::NoTopic)) };
        // On another topic, no group has had the record yet.
        let goes_back = letter.topic.is_none_or(|origin| origin == topic);
        let is_for_one = goes_back && !rules.for_all_groups;
        let group = rules.for_group.as_deref().or(letter.group.filter(|_| is_for_one));
        if *letter.record.topic() == topic {
            return Ok(Err(Hold::OwnTopic));
        } else if letter.replays >= rules.max_replays {
            return Ok(Err(Hold::TooOften));
        } else if is_for_one && group.is_none() {
            return Ok(Err(Hold::NoGroup));
        }
        if !self.targets.contains_key(topic) {
            self.targets.insert(topic.into(), self.look_at(topic.into()).await?);
        }
        let (topic, partitions) = self.targets.get_key_value(topic).expect("it was just added");
        Ok(partitions.clone().map(|partitions| {
            let partition =
                letter.partition.filter(|partition| goes_back && (0..partitions).contains(partition));
            Route { letter, topic: topic.clone(), partition, group }
        }))
    }

    async fn look_at(&self, topic: TopicName) -> Result<Result<i32, Hold>> {
        let Some(info) = self.admin.describe(std::slice::from_ref(&topic)).await?.remove(&topic) else {
            return Ok(Err(Hold::Missing(topic)));
        };
        let policy = self.admin.setting(&topic, "cleanup.policy").await?;
        if policy.is_none() {
            note(format_args!(
                "warning: cannot read the settings of `{topic}`, so it is taken to be uncompacted"
            ));
        }
        let is_compacted = policy.is_some_and(|policy| policy.contains("compact"));
        Ok(if is_compacted && !self.rules.allow_compacted {
            Err(Hold::Compacted(topic))
        } else {
            Ok(info.partitions)
        })
    }
}
