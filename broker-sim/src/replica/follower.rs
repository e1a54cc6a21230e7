//! The follower's side: what to ask the leader, and what to do with the answer.

use super::{FetchAnswer, FollowerFetch, LogView, Replica};

/// What a follower must do to its log. Afterwards it calls [`Replica::followed`], and fetches again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FollowerStep {
    /// Append the batches that came with the answer.
    Append,
    /// Drop the records from this offset on.
    TruncateTo(i64),
    /// Drop every record, and go on from this offset.
    RestartAt(i64),
}

impl Replica {
    /// The next fetch, if this replica has a leader to follow.
    pub fn next_fetch(&self, broker_epoch: i64, log: &impl LogView) -> Option<FollowerFetch> {
        let state = self.state.as_ref()?;
        Some(FollowerFetch {
            follower: self.broker,
            broker_epoch,
            leader: state.leader.filter(|&leader| leader != self.broker)?,
            leader_epoch: state.leader_epoch,
            start_offset: log.start_offset(),
            offset: log.end_offset(),
            last_epoch: log.last_epoch(),
        })
    }

    /// Decides what to do with the leader's answer. Returns `None` if the log or the leader has changed since
    /// `fetch` was sent.
    pub fn on_answer(
        &self,
        fetch: &FollowerFetch,
        answer: FetchAnswer,
        log: &impl LogView,
    ) -> Option<FollowerStep> {
        let current = self.next_fetch(fetch.broker_epoch, log)?;
        if (FollowerFetch { start_offset: fetch.start_offset, ..current }) != *fetch {
            return None;
        }
        Some(match answer {
            FetchAnswer::Records { .. } => FollowerStep::Append,
            FetchAnswer::StartsAt(offset) => FollowerStep::RestartAt(offset),
            // The leader may name an epoch that this log lacks. Then the next fetch goes further back.
            FetchAnswer::Diverged(theirs) => {
                match log.end_of_epoch(theirs.epoch).end_offset.min(theirs.end_offset) {
                    offset if offset <= log.start_offset() => FollowerStep::RestartAt(offset),
                    offset => FollowerStep::TruncateTo(offset),
                }
            }
        })
    }

    /// Call this after carrying out the step for `answer`. It updates the high watermark, and returns the
    /// offset below which the follower may delete records.
    pub fn followed(&mut self, answer: FetchAnswer, log: &impl LogView) -> i64 {
        let (high_watermark, start_offset) = match answer {
            FetchAnswer::Records { high_watermark, start_offset } => (high_watermark, start_offset),
            FetchAnswer::Diverged(_) | FetchAnswer::StartsAt(_) => (0, 0),
        };
        self.high_watermark =
            self.high_watermark.max(high_watermark).min(log.end_offset()).max(log.start_offset());
        start_offset.min(self.high_watermark)
    }
}
