//! Checks that what librdkafka has fetched for a partition follows on from what came before it.
//!
//! librdkafka moves in silence when a log has been truncated or its start deleted.

use std::ops::Range;

use crate::client::consumer::Fetched;
use crate::policy::window::Position;

/// Where a partition's next record should be. An epoch of zero stands for "not known", since no epoch is below it.
pub(super) struct LogPosition {
    /// `None` until the first fetch has shown where the log starts.
    next: Option<Position>,
    leader_epoch: i32,
    /// The epoch of the last record.
    record_epoch: i32,
    /// The leader epoch under which a jump in offsets last proved to be real.
    confirmed_epoch: i32,
    /// The jump, from one offset to another, that a second fetch is checking.
    doubted_jump: Option<(i64, i64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Continuity {
    Unbroken,
    /// The item is good, and these offsets before it were deleted unread.
    Deleted(Range<i64>),
    /// The item has to be fetched again.
    Doubtful,
    /// The item has to be fetched again, and the position has moved back.
    Truncated,
}

impl LogPosition {
    pub(super) fn new(next: Option<Position>) -> Self {
        Self { next, leader_epoch: 0, record_epoch: 0, confirmed_epoch: 0, doubted_jump: None }
    }

    /// If the log starts after offset 0, librdkafka moves on to there. Asking first would cost a round trip.
    pub(super) fn next(&self) -> Position {
        self.next.unwrap_or(Position::without_epoch(0))
    }

    pub(super) fn expects(&self, offset: i64) -> bool {
        self.next.is_none_or(|next| next.offset == offset)
    }

    pub(super) fn note_leader_epoch(&mut self, epoch: i32) {
        if epoch > self.leader_epoch {
            (self.leader_epoch, self.doubted_jump) = (epoch, None);
        }
    }

    /// Moves past `item`, if it can be trusted.
    pub(super) fn advance(&mut self, item: &Fetched, log_start: impl Fn() -> Option<i64>) -> Continuity {
        let next = self.next();
        let (offset, first_epoch, after) = match item {
            Fetched::Records(chunk) => (
                chunk.get(0).offset(),
                chunk.get(0).leader_epoch(),
                Position::after(chunk.get(chunk.len() - 1)),
            ),
            Fetched::End(offset) => (*offset, -1, Position { offset: *offset, ..next }),
            _ => return Continuity::Unbroken,
        };
        let jumps = !self.expects(offset);
        if jumps && offset < next.offset {
            return self.move_back(Position { offset, ..next });
        }
        if jumps && !self.trusts_jump(next, offset) {
            return Continuity::Doubtful;
        }
        // Epochs never fall within one history. A replica with an older one has taken over, and Kafka cannot say where
        // the two diverge.
        if (0..self.record_epoch).contains(&first_epoch) {
            return self.move_back(Position::without_epoch(log_start().unwrap_or(0)));
        }
        if matches!(item, Fetched::Records(_)) {
            self.record_epoch = after.epoch;
        }
        self.next = Some(after);
        match jumps.then(log_start).flatten() {
            Some(start) if start > next.offset => Continuity::Deleted(next.offset..start.min(offset)),
            _ => Continuity::Unbroken,
        }
    }

    fn move_back(&mut self, position: Position) -> Continuity {
        *self = Self::new(Some(position));
        Continuity::Truncated
    }

    /// Whether a jump ahead is a gap in the log's offsets, as after compaction.
    ///
    /// After a change of leader, librdkafka goes back to where a truncated log diverges, and drops the records in its
    /// queue. If the caller was further behind than that, it would never see those.
    fn trusts_jump(&mut self, from: Position, to: i64) -> bool {
        if self.doubted_jump.replace((from.offset, to)) == Some((from.offset, to)) {
            self.confirmed_epoch = self.leader_epoch;
        }
        self.leader_epoch <= self.confirmed_epoch.max(from.epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::fake_consumer::chunk_of;
    use crate::record::TopicPartition;

    fn records(offset: i64, epoch: i32) -> Fetched {
        Fetched::Records(chunk_of(&TopicPartition::new("a", 0), [(offset, epoch, 0)]))
    }

    fn at(offset: i64, epoch: i32) -> LogPosition {
        LogPosition::new(Some(Position { offset, epoch }))
    }

    #[test]
    fn a_late_start_is_a_deletion_only_if_a_position_was_given() {
        assert_eq!(LogPosition::new(None).advance(&records(7, 0), || Some(7)), Continuity::Unbroken);
        assert_eq!(at(0, 0).advance(&records(7, 0), || Some(5)), Continuity::Deleted(0..5));
        assert_eq!(at(5, 0).advance(&Fetched::End(7), || Some(5)), Continuity::Unbroken);
    }

    #[test]
    fn a_jump_under_a_new_leader_is_trusted_the_second_time() {
        let mut position = at(5, 1);
        position.note_leader_epoch(2);
        assert_eq!(position.advance(&records(9, 2), || Some(0)), Continuity::Doubtful);
        assert_eq!(position.next().offset, 5);
        assert_eq!(position.advance(&records(9, 2), || Some(0)), Continuity::Unbroken);
        assert_eq!(position.next(), Position { offset: 10, epoch: 2 });
    }

    #[test]
    fn a_lower_offset_or_a_lower_epoch_is_a_truncation() {
        let mut position = at(5, 1);
        assert_eq!(position.advance(&records(3, 2), || Some(1)), Continuity::Truncated);
        assert_eq!(position.advance(&records(3, 2), || Some(1)), Continuity::Unbroken);
        assert_eq!(position.advance(&records(4, 1), || Some(1)), Continuity::Truncated);
        assert_eq!(position.next().offset, 1);
    }
}
