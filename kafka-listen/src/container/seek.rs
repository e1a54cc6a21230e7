//! Moves a running listener in its logs, or past one record, at the user's request.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tokio::sync::oneshot;

use super::Container;
use super::member::Command;
use crate::admin::OffsetSpec;
use crate::error::Error;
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
        let targets = self.offsets_for(&names, to).await?;
        let mut moved = 0;
        for member in &run.members {
            let (reply, answer) = oneshot::channel();
            member.send(Command::Seek { targets: targets.clone().into_iter().collect(), moved: reply });
            moved += answer.await.unwrap_or_default();
        }
        match only {
            Some(name) if moved == 0 => Err(self.refusal(format!("it does not hold {name}"))),
            _ => Ok(()),
        }
    }

    async fn offsets_for(
        &self,
        names: &[TopicPartition],
        to: SeekTo,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let look_up = async |spec| self.context.admin.offsets(names, spec).await;
        match to {
            SeekTo::Earliest => look_up(OffsetSpec::Earliest).await,
            SeekTo::Latest => look_up(OffsetSpec::Latest).await,
            SeekTo::Time(time) => {
                // The end is read first, so that a record written in between is not passed over.
                let mut offsets = look_up(OffsetSpec::Latest).await?;
                offsets.extend(look_up(OffsetSpec::Time(time)).await?);
                Ok(offsets)
            }
            // Out of range, librdkafka would go back to the start and replay the whole partition.
            SeekTo::Offset(offset) => {
                let (starts, ends) =
                    (look_up(OffsetSpec::Earliest).await?, look_up(OffsetSpec::Latest).await?);
                for ((name, start), end) in starts.iter().zip(ends.values()) {
                    if !(*start..=*end).contains(&offset) {
                        return Err(
                            self.refusal(format!("{name} has offsets {start} to {end}, and not {offset}"))
                        );
                    }
                }
                Ok(names.iter().map(|name| (name.clone(), offset)).collect())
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

    fn refusal(&self, reason: String) -> Error {
        Error::Control { listener: self.context.id.clone(), reason }
    }
}
