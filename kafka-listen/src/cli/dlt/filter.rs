//! The options that pick letters.

use std::ops::Range;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use jiff::Timestamp;

use crate::cli::time;
use crate::recovery::Letter;

#[derive(Args)]
#[command(next_help_heading = "Only the letters")]
pub(super) struct Filter {
    /// In this partition of the dead-letter topic
    #[arg(long, value_name = "N", requires = "topic", value_parser = value_parser!(i32).range(0..))]
    pub(super) partition: Option<i32>,
    /// At this offset of it, or from FIRST to LAST
    #[arg(long, value_name = "N|FIRST-LAST", requires = "topic", value_parser = offsets)]
    pub(super) offset: Option<Range<i64>>,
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

impl Filter {
    /// The partition, the offsets and the count are for whoever reads the letters.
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
