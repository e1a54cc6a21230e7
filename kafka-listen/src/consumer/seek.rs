//! Moves a running listener in its logs, or past one record, at the user's request.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tokio::sync::{mpsc, oneshot};

use super::Container;
use super::member::Command;
use crate::admin::OffsetSpec;
use crate::error::Error;
use crate::policy::window::Position;
use crate::record::TopicPartition;

/// Where to move a listener.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// The oldest record that still exists.
    Earliest,
    /// The end of the log, past every record in it.
    Latest,
    /// This offset, which must lie between the two.
    Offset(i64),
    /// The first record with this timestamp or a later one, or the end if there is none.
    Time(SystemTime),
}

impl From<i64> for SeekTo {
    fn from(offset: i64) -> Self {
        Self::Offset(offset)
    }
}

impl From<SystemTime> for SeekTo {
    fn from(time: SystemTime) -> Self {
        Self::Time(time)
    }
}

impl Container {
    /// Moves `only`, or else every partition that the listener holds, retry topics apart.
    pub(crate) async fn seek(&self, only: Option<TopicPartition>, to: SeekTo) -> Result<(), Error> {
        let run = self.running().ok_or_else(|| self.refusal("it is not running".to_owned()))?;
        let mut names = run.partitions_where(|_| true);
        match &only {
            Some(name) => names.retain(|held| held == name),
            None => names.retain(|held| self.context.settings.is_source(&held.topic)),
        }
        if let Some(name) = only.filter(|_| names.is_empty()) {
            return Err(self.refusal(format!("it does not hold {name}")));
        }
        let targets = self.positions_for(&names, to).await?;
        let (pending, mut none_pending) = mpsc::channel(1);
        let mut moved = 0;
        for member in &run.members {
            let (reply, answer) = oneshot::channel();
            member.send(Command::Seek { targets: targets.clone(), moved: reply, pending: pending.clone() });
            moved += answer.await.unwrap_or_default();
        }
        drop(pending);
        // A partition moves once its running calls have ended, and the caller may be one of those.
        if !self.is_the_caller() {
            none_pending.recv().await;
        }
        match names.len().saturating_sub(moved) {
            0 => Ok(()),
            lost => Err(self.refusal(format!("it lost {lost} of the partitions before it could move them"))),
        }
    }

    async fn positions_for(
        &self,
        names: &[TopicPartition],
        to: SeekTo,
    ) -> Result<BTreeMap<TopicPartition, Position>, Error> {
        let look_up = async |spec| self.context.admin.positions(names, spec).await;
        match to {
            SeekTo::Earliest => look_up(OffsetSpec::Earliest).await,
            SeekTo::Latest => look_up(OffsetSpec::Latest).await,
            SeekTo::Time(time) => {
                // The end is read first, so that a record written in between is not skipped.
                let mut positions = look_up(OffsetSpec::Latest).await?;
                positions.extend(look_up(OffsetSpec::Time(time)).await?);
                Ok(positions)
            }
            // Out of range, librdkafka would go back to the start and replay the whole partition.
            SeekTo::Offset(offset) => {
                let (starts, ends) =
                    (look_up(OffsetSpec::Earliest).await?, look_up(OffsetSpec::Latest).await?);
                let checked = ends.into_iter().zip(starts.values()).map(|((name, end), start)| {
                    if (start.offset..=end.offset).contains(&offset) {
                        return Ok((name, Position { offset, ..end }));
                    }
                    let (start, end) = (start.offset, end.offset);
                    Err(self.refusal(format!("{name} has offsets {start} to {end}, and not {offset}")))
                });
                checked.collect()
            }
        }
    }

    pub(crate) async fn skip(&self, partition: TopicPartition, offset: i64) -> Result<(), Error> {
        for member in self.running().iter().flat_map(|run| &run.members) {
            let (skipped, answer) = oneshot::channel();
            member.send(Command::Skip { partition: partition.clone(), offset, skipped });
            if answer.await.unwrap_or_default() {
                return Ok(());
            }
        }
        Err(self.refusal(format!("it has no unsettled record at offset {offset} of {partition}")))
    }
}
