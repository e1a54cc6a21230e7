//! Cuts a journal into tenures: the spells for which one member held one partition.

use std::collections::HashMap;

use crate::journal::{Event, Kind};

/// The two reasons for which a tenure's work may be done again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mishap {
    Crash,
    FailedCommit,
}

#[derive(Debug)]
pub(super) struct Tenure {
    pub member: u16,
    pub mishap: Option<Mishap>,
    /// It was let go at the drain deadline, so a dead letter may have been on its way.
    pub overdue: bool,
    revoked: bool,
    /// The member went on to other things after the revocation, so its last commit was behind it.
    closed: bool,
}

/// The tenures, in the order of their `Assigned` events.
pub(super) fn tenures(events: &[Event]) -> Vec<Tenure> {
    let mut tenures: Vec<Tenure> = Vec::new();
    let mut latest = HashMap::new();
    for &Event { member, kind, partition, .. } in events {
        let open = tenures.iter_mut().filter(|tenure| tenure.member == member && !tenure.closed);
        match kind {
            Kind::Assigned => {
                open.for_each(|tenure| tenure.closed = tenure.revoked);
                latest.insert((member, partition), tenures.len());
                tenures.push(Tenure { member, mishap: None, overdue: false, revoked: false, closed: false });
            }
            Kind::Revoked => tenures[latest[&(member, partition)]].revoked = true,
            Kind::Unsaved => {
                if let Some(&index) = latest.get(&(member, partition)) {
                    tenures[index].mishap = Some(Mishap::FailedCommit);
                }
            }
            Kind::Evicted => {
                open.filter(|tenure| !tenure.revoked)
                    .for_each(|tenure| tenure.mishap = Some(Mishap::FailedCommit));
            }
            Kind::Overdue => open.filter(|tenure| tenure.revoked).for_each(|tenure| tenure.overdue = true),
            Kind::Killed => open.for_each(|tenure| _ = tenure.mishap.get_or_insert(Mishap::Crash)),
            _ => {}
        }
    }
    tenures
}
