//! Reads given ranges of offsets once, in order. What is written meanwhile is left out.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use super::reader::{Reader, STALL_LIMIT};
use crate::admin::{Admin, OffsetSpec};
use crate::config::KafkaConfig;
use crate::policy::window::Position;
use crate::record::{Chunk, TopicPartition};

/// The next partition waits this long behind the last fetch for the one before it.
const FETCH_WAIT_MS: u32 = 10;

pub(super) struct Scan {
    /// `None` if there is nothing to read.
    reader: Option<Reader>,
    /// Only the first is assigned. The queues of the others would fill, with nothing to drain them.
    left: VecDeque<(TopicPartition, Range<i64>)>,
}

impl Scan {
    /// Reads the committed records that `partitions` have now at these `offsets`.
    pub(super) async fn start(
        config: &KafkaConfig,
        admin: &Admin,
        partitions: &[TopicPartition],
        offsets: Range<i64>,
    ) -> Result<Self> {
        let (starts, ends) = tokio::try_join!(
            admin.offsets(partitions, OffsetSpec::Earliest),
            admin.offsets(partitions, OffsetSpec::Latest)
        )?;
        let range =
            |((name, start), end): ((_, i64), i64)| (name, start.max(offsets.start)..end.min(offsets.end));
        let left: VecDeque<_> = starts
            .into_iter()
            .zip(ends.into_values())
            .map(range)
            .filter(|(_, offsets)| !offsets.is_empty())
            .collect();
        if left.is_empty() {
            return Ok(Self { reader: None, left });
        }
        let config =
            config.clone().set("isolation.level", "read_committed").set("fetch.wait.max.ms", FETCH_WAIT_MS);
        Ok(Self { reader: Some(Reader::new(&config, None, 1)?), left })
    }

    /// How many offsets are still to come. Not each has a record.
    pub(super) fn remaining(&self) -> u64 {
        self.left.iter().map(|(_, offsets)| offsets.end.abs_diff(offsets.start)).sum()
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Option<Chunk>> {
        let mut deadline = Instant::now() + STALL_LIMIT;
        while let (Some(reader), Some((name, offsets))) = (&mut self.reader, self.left.front_mut()) {
            if !reader.holds(name) {
                reader.unassign_all();
                reader.assign([(name.clone(), Position::without_epoch(offsets.start))]);
            }
            match reader.poll()? {
                Some(mut records) => {
                    let Some(last) = records.iter().next_back() else { continue };
                    let next = last.offset() + 1;
                    records.retain(offsets);
                    offsets.start = offsets.start.max(next);
                    if offsets.is_empty() {
                        self.left.pop_front();
                    }
                    return Ok(Some(records));
                }
                None if reader.behind().is_none() => {
                    self.left.pop_front();
                    deadline = Instant::now() + STALL_LIMIT;
                }
                None if Instant::now() >= deadline => return Err(reader.stalled(format_args!("read {name}"))),
                None => reader.wait(deadline).await,
            }
        }
        Ok(None)
    }
}
