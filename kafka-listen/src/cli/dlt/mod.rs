//! `dlt`: dead letters, ours and Spring's.

mod filter;
mod journal;
mod plan;
mod replay;
mod view;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use self::filter::Filter;
use self::journal::Journal;
use super::connection::connect;
use super::output::note;
use super::scan::Scan;
use super::selection::{self, topic_name};
use super::{Connection, Output};
use crate::admin::Admin;
use crate::client::admin::TopicLayouts;
use crate::config::KafkaConfig;
use crate::record::TopicName;

/// How the name of a dead-letter topic ends here, and in Spring's older versions.
const SUFFIXES: [&str; 2] = ["-dlt", ".DLT"];

#[derive(Subcommand)]
pub(super) enum Dlt {
    /// Print a line for each letter of --topic, or without one for each dead-letter topic
    List(view::View),
    /// Print letters in full
    #[command(mut_arg("topic", |topic| topic.required(true)))]
    Show(view::View),
    /// Put letters back on their topics, for the groups that failed. A dry run, unless --execute
    #[command(mut_arg("topic", |topic| topic.required(true)))]
    Replay(replay::Replay),
}

/// Which letters a command is about.
#[derive(Args)]
pub(super) struct Letters {
    /// The dead-letter topic
    #[arg(long, short, value_parser = topic_name)]
    topic: Option<TopicName>,
    /// The compacted topic that records which letters have been replayed
    #[arg(long, value_name = "TOPIC", value_parser = topic_name, default_value = "__kafka_listen_replays")]
    journal: TopicName,
    #[command(flatten)]
    filter: Filter,
}

/// The letters' topics, about to be read.
struct Opened {
    config: KafkaConfig,
    admin: Admin,
    topics: TopicLayouts,
    scan: Scan,
}

impl Dlt {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        match self {
            Self::List(view) => view.list(connection, out).await,
            Self::Show(view) => view.show(connection, out).await,
            Self::Replay(replay) => replay.run(connection, out).await,
        }
    }
}

impl Letters {
    async fn open(&self, connection: &Connection) -> Result<Opened> {
        let config = connection.config()?;
        let admin = connect(&config).await?;
        let topics = match &self.topic {
            Some(topic) => selection::existing(&admin, vec![topic.clone()]).await?,
            None => {
                admin
                    .layouts(&Vec::from_iter(admin.topic_names().await?.into_iter().filter(has_usual_name)))
                    .await?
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
        let scan =
            Scan::start(&config, &admin, &partitions, self.filter.offset.clone().unwrap_or(0..i64::MAX))
                .await?;
        Ok(Opened { config, admin, topics, scan })
    }

    async fn journal(&self, opened: &Opened) -> Result<Journal> {
        Journal::read(&opened.config, &opened.admin, &self.journal, &opened.topics).await
    }
}

fn has_usual_name(topic: &TopicName) -> bool {
    SUFFIXES.iter().any(|suffix| topic.ends_with(suffix))
}

/// It is easy to name a source topic for its dead-letter topic.
async fn point_to_letters(admin: &Admin, topic: &TopicName) {
    for name in SUFFIXES.map(|suffix| TopicName::from(format!("{topic}{suffix}"))) {
        // It is only a hint, so having no right to look is no error.
        if admin.describe(std::slice::from_ref(&name)).await.is_ok_and(|found| !found.is_empty()) {
            note(format_args!(
                "warning: reading `{topic}` as a dead-letter topic; its own dead letters are in `{name}`"
            ));
        }
    }
}
