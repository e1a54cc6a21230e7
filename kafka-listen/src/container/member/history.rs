//! Notices that a log is no longer the one that was being read.

use super::Member;
use crate::health::ProblemKind;

impl Member {
    /// Checks that the log goes on at `offset` from where we are. If it went back, tracking has to restart.
    pub(super) fn follows_on(&mut self, index: usize, offset: i64) -> bool {
        let partition = &mut self.partitions[index];
        let (name, expected) = (&partition.name, partition.window.next().offset);
        let blind = std::mem::take(&mut partition.fetch.starts_blind);
        let gap = if offset < expected {
            let restart = offset.min(partition.window.first_open().offset);
            partition.restart_at = Some(restart);
            self.ids_in_doubt = true;
            format!(
                "{name} went back from offset {expected} to {offset}: its log was truncated or recreated, so reading restarts at {restart}"
            )
        } else if offset > expected
            && !blind
            && self.consumer.watermarks(name).0.is_some_and(|start| start >= offset)
        {
            format!("{name}: offsets {expected} to {} were deleted before they were read", offset - 1)
        } else {
            return true;
        };
        self.context.problems.raise(ProblemKind::Gap, &name.to_string(), gap);
        offset > expected
    }
}
