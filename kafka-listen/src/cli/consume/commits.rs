//! A console consumer's commits, which follow what has been written out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::cli::reader::Reader;
use crate::client::rdkafka::consumer::{Commit, ConsumerError, Severity};
use crate::policy::window::Position;
use crate::record::TopicPartition;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Commits {
    owed: BTreeMap<TopicPartition, Position>,
    sent: u64,
}

impl Commits {
    pub(super) fn owe(&mut self, name: TopicPartition, position: Position) {
        self.owed.insert(name, position);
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
        if reader.consumer.assignment_lost() {
            return Ok(Some("the group has moved on without this member".to_owned()));
        }
        let commits = self.owed.iter().map(|(partition, position)| Commit {
            partition,
            position: *position,
            metadata: "",
        });
        if let Err(error) = reader.consumer.commit(commits) {
            return retriable(&error);
        }
        self.sent += 1;
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        while Instant::now() < deadline {
            reader.take_events()?;
            if let Some(failures) = reader.answer_to_commit(self.sent) {
                self.owed.retain(|name, _| failures.binary_search_by(|(failed, _)| failed.cmp(name)).is_ok());
                return failures.first().map_or(Ok(None), |(_, error)| retriable(error));
            }
            reader.wait(deadline).await;
        }
        Ok(Some("the group's coordinator does not answer".to_owned()))
    }
}

fn retriable(error: &ConsumerError) -> Result<Option<String>> {
    if error.severity <= Severity::Fatal {
        bail!("cannot commit: {error}");
    }
    Ok(Some(error.message.clone()))
}
