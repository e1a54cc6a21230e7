//! The options that pick letters, and the scan that reads them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use jiff::Timestamp;

use super::journal::ReplayJournal;
use crate::admin::Admin;
use crate::cli::connection::{Connection, connect};
use crate::cli::output::note;
use crate::cli::scan::Scan;
use crate::cli::selection::{self, topic_name};
use crate::cli::time;
use crate::client::admin::TopicLayouts;
use crate::config::KafkaConfig;
use crate::record::TopicName;
use crate::recovery::Letter;

/// How the name of a dead-letter topic ends here, and in Spring's older versions.
const SUFFIXES: [&str; 2] = ["-dlt", ".DLT"];

/// Which letters a command is about.
#[derive(Args)]
pub(super) struct Letters {
    /// The dead-letter topic
    #[arg(long, short, value_parser = topic_name)]
    pub(super) topic: Option<TopicName>,
    /// The compacted topic that records which letters have been replayed
    #[arg(long, value_name = "TOPIC", value_parser = topic_name, default_value = "__kafka_listen_replays")]
    journal: TopicName,
    #[command(flatten)]
    pub(super) filter: LetterFilter,
}

/// The dead-letter topics, and a scan that is ready to read them.
pub(super) struct OpenLetters {
    pub(super) config: KafkaConfig,
    pub(super) admin: Admin,
    pub(super) topics: TopicLayouts,
    pub(super) scan: Scan,
}

#[derive(Args)]
#[command(next_help_heading = "Only the letters")]
pub(super) struct LetterFilter {
    /// In this partition of the dead-letter topic
    #[arg(long, value_name = "N", requires = "topic", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// At this offset of it, or from FIRST to LAST
    #[arg(long, value_name = "N|FIRST-LAST", requires = "topic", value_parser = offsets)]
    offset: Option<Range<i64>>,
    /// That this group failed on
    #[arg(long, short)]
    group: Option<String>,
    /// From this topic
    #[arg(long, value_name = "TOPIC")]
    original_topic: Option<String>,
    /// With this key
    #[arg(long)]
    key: Option<String>,
    /// With this text in their error's type or message
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// That failed at or after this time, such as 2031-05-17T09:30:00 (UTC), or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = time::moment_or_ago)]
    since: Option<Timestamp>,
    /// That failed before this time
    #[arg(long, value_name = "TIME", value_parser = time::moment_or_ago)]
    until: Option<Timestamp>,
    /// Up to this many
    #[arg(long, value_name = "N")]
    max_messages: Option<usize>,
}

fn offsets(text: &str) -> Result<Range<i64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let bounds =
        first.parse::<i64>().ok().zip(last.parse::<i64>().ok()).filter(|(first, last)| first <= last);
    bounds
        .map(|(first, last)| first..last.saturating_add(1))
        .context("write an offset such as 7, or a range such as 7-12")
}

impl LetterFilter {
    /// The scan applies the partition and the offsets, and the caller applies the count.
    pub(super) fn allows(&self, letter: &Letter<'_>) -> bool {
        let failed_at = letter.record.timestamp();
        let mentions = |wanted: &String| {
            [letter.error_type, letter.error]
                .into_iter()
                .flatten()
                .any(|text| String::from_utf8_lossy(text).contains(wanted))
        };
        self.group.as_deref().is_none_or(|group| letter.group == Some(group))
            && self.original_topic.as_deref().is_none_or(|topic| letter.topic == Some(topic))
            && self.key.as_ref().is_none_or(|key| letter.record.key() == Some(key.as_bytes()))
            && self.since.is_none_or(|since| failed_at >= since.as_millisecond())
            && self.until.is_none_or(|until| failed_at < until.as_millisecond())
            && self.error.as_ref().is_none_or(mentions)
    }

    pub(super) fn most(&self) -> usize {
        self.max_messages.unwrap_or(usize::MAX)
    }
}

impl Letters {
    pub(super) async fn open(&self, connection: &Connection) -> Result<OpenLetters> {
        let config = connection.config()?;
        let admin = connect(&config).await?;
        let topics = match &self.topic {
            Some(topic) => selection::existing(&admin, vec![topic.clone()]).await?,
            None => {
                let names = admin.topic_names().await?.into_iter().filter(has_usual_name);
                admin.layouts(&Vec::from_iter(names)).await?
            }
        };
        if let Some(topic) = self.topic.as_ref().filter(|topic| !has_usual_name(topic)) {
            point_to_letters(&admin, topic).await;
        }
        let partitions = match self.topic.as_ref().zip(self.filter.partition) {
            Some((topic, partition)) => vec![selection::partition(&topics, topic, partition)?],
            None => selection::partitions(&topics),
        };
        ensure!(
            self.filter.offset.is_none() || partitions.len() == 1,
            "--offset needs --partition, since the topic has several"
        );
        let offsets = self.filter.offset.clone().unwrap_or(0..i64::MAX);
        let scan = Scan::start(&config, &admin, &partitions, offsets).await?;
        Ok(OpenLetters { config, admin, topics, scan })
    }

    pub(super) async fn journal(&self, opened: &OpenLetters) -> Result<ReplayJournal> {
        ReplayJournal::read(&opened.config, &opened.admin, &self.journal, &opened.topics).await
    }
}

fn has_usual_name(topic: &TopicName) -> bool {
    SUFFIXES.iter().any(|suffix| topic.ends_with(suffix))
}

/// Warns if `topic` has a dead-letter topic, since it is easy to give the source topic by mistake.
async fn point_to_letters(admin: &Admin, topic: &TopicName) {
    for name in SUFFIXES.map(|suffix| TopicName::from(format!("{topic}{suffix}"))) {
        // This is only a hint, so a missing permission is not an error.
        if admin.layouts(std::slice::from_ref(&name)).await.is_ok_and(|found| !found.is_empty()) {
            note(format_args!(
                "warning: reading `{topic}` as a dead-letter topic; its own dead letters are in `{name}`"
            ));
        }
    }
}
