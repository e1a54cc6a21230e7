//! `consume`, modelled on `kafka-console-consumer`.

mod format;
mod offsets_topic;
mod session;
mod source;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, value_parser};

use self::format::{Format, FormatOptions};
use self::session::{Limits, Session};
use self::source::{Source, StartOffset};
use super::connection::{Connection, connect};
use super::output::{Output, note};
use super::selection::{Selection, topic_name};
use super::stop::Interrupt;
use crate::config::StartFrom;
use crate::record::TopicName;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub(super) struct Consume {
    /// The topic to read
    #[arg(long, short, group = "source", value_parser = topic_name)]
    topic: Option<TopicName>,
    /// Read every topic that this regular expression matches
    #[arg(long, group = "source", value_name = "REGEX", alias = "whitelist", value_parser = Selection::pattern)]
    include: Option<Selection>,
    /// Start at the oldest record, and not at the end. A group's commits come first
    #[arg(long)]
    from_beginning: bool,
    /// Join this group, and commit what has been printed
    #[arg(long, short, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Read only this partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    #[arg(conflicts_with_all = ["include", "group"])]
    partition: Option<i32>,
    /// Where in that partition to start: a number, earliest or latest
    #[arg(long, requires = "partition", conflicts_with = "from_beginning")]
    offset: Option<StartOffset>,
    #[command(flatten)]
    limits: Limits,
    /// Whether records of open and aborted transactions show [default: read_committed]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_committed", "read_uncommitted"])]
    isolation_level: Option<String>,
    #[command(flatten)]
    format: FormatOptions,
}

impl Consume {
    pub(super) async fn run(self, connection: &Connection, out: Output) -> Result<()> {
        let format = Format::new(&self.format, out.json)?;
        let config = self
            .isolation_level
            .iter()
            .fold(connection.config()?, |it, level| it.set("isolation.level", level));
        let group = self.group.as_deref().or(config.default_group());
        ensure!(
            group.is_none() || self.partition.is_none(),
            "--partition reads outside any group, and `group.id` names one; leave out one of them"
        );
        let from_beginning = self.from_beginning || config.default_start() == Some(StartFrom::Earliest);
        let start =
            self.offset.unwrap_or(if from_beginning { StartOffset::Earliest } else { StartOffset::Latest });
        let selection = self.include.unwrap_or_else(|| Selection::Names(Vec::from_iter(self.topic)));
        let source = Source::find(connect(&config).await?, selection, self.partition, start).await?;

        let mut session = Session::new(&config, group, connection.may_commit()?, source, self.limits)?;
        let read = session.print(&format, out, Interrupt::on_signal()?).await;
        let closed = session.close().await;
        if read.is_ok() && !out.json {
            note(format_args!("Processed a total of {} messages", session.printed));
        }
        read.and(closed)
    }
}
