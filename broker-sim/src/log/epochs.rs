//! The start offset of each leader epoch in a log. Followers and consumers use it to find where they diverge
//! from the leader.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct EpochStart {
    epoch: i32,
    offset: i64,
}

/// In order of both epoch and offset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<EpochStart>);

impl Epochs {
    pub fn last(&self) -> Option<i32> {
        self.0.last().map(|start| start.epoch)
    }

    /// Records that a batch of `epoch` has been appended at `offset`.
    pub fn note(&mut self, epoch: i32, offset: i64) {
        if self.last() < Some(epoch) {
            self.0.push(EpochStart { epoch, offset });
        }
    }

    pub fn at(&self, offset: i64) -> Option<i32> {
        self.0[..self.0.partition_point(|start| start.offset <= offset)].last().map(|start| start.epoch)
    }

    /// The latest epoch that is not above `epoch` (or `epoch` itself, if there is none), and the offset at
    /// which a later one starts (or `log_end`, if none does).
    pub fn end_of(&self, epoch: i32, log_end: i64) -> (i32, i64) {
        let (up_to, later) = self.0.split_at(self.0.partition_point(|start| start.epoch <= epoch));
        (up_to.last().map_or(epoch, |start| start.epoch), later.first().map_or(log_end, |start| start.offset))
    }

    /// Forgets the epochs that end before the log's new start.
    pub fn start_at(&mut self, offset: i64) {
        let passed = self.0.partition_point(|start| start.offset <= offset);
        if let Some(current) = passed.checked_sub(1) {
            self.0.drain(..current);
            self.0[0].offset = offset;
        }
    }
}
