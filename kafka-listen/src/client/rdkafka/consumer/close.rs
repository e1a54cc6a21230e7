//! Leaves the group and closes the consumer, without waiting.
//!
//! librdkafka leaves a classic group as the last step of giving up its partitions. Closed with none under the
//! cooperative protocol, it never leaves, and the group's next rebalance waits out its session. So such a member
//! unsubscribes first, which does leave, and is closed once it has.

use std::ptr;

use super::list::List;
use super::{Consumer, take_error};
use crate::client::rdkafka::ffi as c;
use crate::client::rdkafka::text;
use crate::config::Properties;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closing {
    NotBegun {
        is_static: bool,
        is_classic: bool,
    },
    Unsubscribing,
    Begun,
    /// A fatal error has ended the membership, so there is nothing to wait for.
    Refused,
}

impl Closing {
    pub(super) fn of(properties: &Properties) -> Self {
        Self::NotBegun {
            is_static: properties.get("group.instance.id").is_some(),
            is_classic: properties.get("group.protocol") != Some("consumer"),
        }
    }
}

impl Consumer {
    /// False while the coordinator may know this member by an id, or in an epoch, that the member has not heard yet.
    /// Closed then, it would send no request to leave.
    pub(crate) fn is_able_to_leave(&self) -> bool {
        match self.closing.get() {
            _ if self.client.native.fatal_error().is_some() => true,
            Closing::NotBegun { is_static: false, is_classic: true } => self.is_member(),
            Closing::NotBegun { is_static: false, is_classic: false } => self.has_member_epoch(),
            _ => true,
        }
    }

    /// Whether a group of the `consumer` protocol has admitted this member.
    pub(crate) fn has_member_epoch(&self) -> bool {
        matches!(self.closing.get(), Closing::NotBegun { is_classic: false, .. })
            && self.group_metadata(false).is_some_and(|member| member.generation() > 0)
    }

    /// Has even a static member leave when it is closed, so that its group assigns the partitions afresh.
    pub(crate) fn force_rebalance_on_close(&self) {
        if matches!(self.closing.get(), Closing::NotBegun { is_static: true, is_classic: true }) {
            drop(self.subscribe(std::iter::empty()));
            self.closing.set(Closing::Unsubscribing);
        }
    }

    /// Takes the next step, and says whether it is closed. Rebalances have to be answered between calls.
    pub(crate) fn close_step(&self) -> bool {
        let next = match self.closing.get() {
            // A static member is meant to stay in its group.
            Closing::NotBegun { is_static: false, is_classic: true }
                if self.holds_nothing() && self.is_member() =>
            {
                drop(self.subscribe(std::iter::empty()));
                Closing::Unsubscribing
            }
            Closing::Unsubscribing if self.is_member() => Closing::Unsubscribing,
            Closing::NotBegun { .. } | Closing::Unsubscribing => {
                // SAFETY: the client and the queue are live.
                let begun =
                    unsafe { take_error(c::rd_kafka_consumer_close_queue(self.ptr(), self.events.ptr())) };
                if begun.is_ok() { Closing::Begun } else { Closing::Refused }
            }
            over => over,
        };
        self.closing.set(next);
        // SAFETY: the client is live.
        next == Closing::Refused || unsafe { c::rd_kafka_consumer_closed(self.ptr()) != 0 }
    }

    fn holds_nothing(&self) -> bool {
        let mut list = ptr::null_mut();
        // SAFETY: the client is live. The list is ours to free, or stays null if the call fails.
        let held = unsafe {
            c::rd_kafka_assignment(self.ptr(), &raw mut list);
            List::adopt(list)
        };
        held.is_some_and(|held| held.entries().is_empty())
    }

    /// The coordinator has given it an id, and it can still act on that.
    fn is_member(&self) -> bool {
        // SAFETY: the client is live. The id is null, or a string that is ours to free.
        unsafe {
            let id = c::rd_kafka_memberid(self.ptr());
            let has_id = !text(id).is_empty();
            c::rd_kafka_mem_free(self.ptr(), id.cast());
            has_id && self.client.native.fatal_error().is_none()
        }
    }
}
