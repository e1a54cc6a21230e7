//! The poll thread's part in a transactional listener.
//!
//! Workers commit offsets inside their transactions. The member still commits where a partition starts, and progress
//! that needs no transaction: skipped records and the markers at the end of a log. So that such a commit never
//! lands on top of a transaction's, it is sent only while no record is out, and none goes out until it is stored.

use super::Member;
use super::assign::Start;
use super::partition::Partition;
use crate::policy::window::Checkpoint;
use crate::record::TopicPartition;

impl Member {
    /// Gives workers the member's identity, by which the broker refuses the transaction of one that has been replaced.
    pub(super) fn vouch_for_transactions(&mut self) {
        if !self.context.settings.transactional {
            return;
        }
        let subscribed = self.context.settings.partitions.is_none();
        for partition in &self.partitions {
            for request in partition.assigned.take_membership_requests() {
                // Read first: a member that has lost its place has an identity that the broker would not check.
                let member = self.consumer.group_metadata(subscribed);
                let holds = !self.commits.are_forbidden() && !self.consumer.assignment_lost();
                if let Some(member) = member.filter(|_| holds && partition.is_current()) {
                    let _ = request.send((member, self.incarnation(&partition.name.topic)));
                }
            }
        }
    }

    /// Restarts the partitions whose last transaction has no known outcome, from what the group has stored.
    pub(super) fn resolve_doubts(&mut self) {
        let doubted = self.partitions.iter().filter(|partition| partition.is_in_doubt());
        let names: Vec<TopicPartition> = doubted.map(|partition| partition.name.clone()).collect();
        // The broker holds its answer back while a transaction with offsets for them is open.
        let Some(starts) = self.find_starts(&names) else { return };
        for (name, start) in names.iter().zip(starts) {
            // A seek may have come meanwhile.
            let Some(index) = self.position_of(name).filter(|index| self.partitions[*index].is_in_doubt())
            else {
                continue;
            };
            let first_open = self.partitions[index].window.first_open();
            let position = match start {
                Start::Committed(committed) if committed.position.offset > first_open.offset => {
                    committed.position
                }
                _ => first_open,
            };
            self.restart(index, position);
        }
    }
}

impl Partition {
    pub(super) fn is_in_doubt(&self) -> bool {
        self.assigned.is_in_doubt() && self.is_current()
    }

    /// Takes note of what transactions have stored.
    pub(super) fn follow_transactions(&mut self) {
        if let Some(position) = self.assigned.take_stored() {
            self.commit.stored =
                Some(Checkpoint { position, done_map: String::new(), described_end: position.offset });
        }
    }
}
