//! `dlt`: dead letters, ours and Spring's.

mod journal;
mod letters;
mod plan;
mod replay;
mod view;

use anyhow::Result;
use clap::Subcommand;

use super::connection::Connection;
use super::output::Output;

#[derive(Subcommand)]
pub(super) enum Dlt {
    /// Print a line for each letter of --topic, or without one for each dead-letter topic
    List(view::LetterView),
    /// Print letters in full
    #[command(mut_arg("topic", |topic| topic.required(true)))]
    Show(view::LetterView),
    /// Put letters back on their topics, for the groups that failed. A dry run, unless --execute
    #[command(mut_arg("topic", |topic| topic.required(true)))]
    Replay(replay::Replay),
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
