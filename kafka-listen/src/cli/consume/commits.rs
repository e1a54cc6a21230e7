//! A console consumer's commits, which follow what has been written out.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::cli::reader::Reader;
use crate::client::consumer::{Committed, Offsets, Severity};
use crate::policy::window::Position;
use crate::record::TopicPartition;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ConsoleCommits {
    owed: Offsets,
    sent: u64,
}

impl ConsoleCommits {
    pub(super) fn owe(&mut self, name: TopicPartition, position: Position) {
        self.owed.insert(name, Committed { position, metadata: Vec::new() });
    }

    /// Gives up on the partitions that `reader` does not hold, since their next owner commits for them.
    /// Returns whether anything was owed for one.
    pub(super) fn forget_others(&mut self, reader: &Reader) -> bool {
        let before = self.owed.len();
        self.owed.retain(|name, _| reader.holds(name));
        self.owed.len() < before
    }

    /// Commits what is owed, and waits for the answer. Returns why some of it is still owed, if that may pass.
    pub(super) async fn settle(&mut self, reader: &mut Reader) -> Result<Option<String>> {
        if self.owed.is_empty() {
            return Ok(None);
        }
        reader.consumer.commit(&self.owed);
        self.sent += 1;
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        while Instant::now() < deadline {
            reader.take_events()?;
            if let Some(failures) = reader.answer_to_commit(self.sent) {
                self.owed.retain(|name, _| failures.contains_key(name));
                return match failures.values().min_by_key(|error| error.severity) {
                    Some(error) if error.severity <= Severity::Fatal => bail!("cannot commit: {error}"),
                    error => Ok(error.map(ToString::to_string)),
                };
            }
            reader.wait(deadline).await;
        }
        Ok(Some("the group's coordinator does not answer".to_owned()))
    }
}
