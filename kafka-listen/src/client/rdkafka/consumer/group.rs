//! The steps of joining and leaving a group for which librdkafka has no event.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::handle::{ConsumerHandle, ListCall};
use crate::client::consumer::{ConsumerEvent, Rebalance};
use crate::client::rdkafka::list::List;
use crate::config::Properties;

/// How long a close waits for the coordinator to answer the first request to join.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(2);

/// How long after its admission a member may still hear of partitions that came with it.
const ASSIGNMENT_WAIT: Duration = Duration::from_secs(2);

pub(super) struct GroupMembership {
    pub(super) state: JoinState,
    /// The rebalances that the caller has yet to answer. `None` is one that did not come from librdkafka.
    pub(super) unanswered: VecDeque<Option<Rebalance>>,
    is_static: bool,
    is_classic: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JoinState {
    /// It has its assignment, or has not subscribed.
    Stable,
    Joining {
        admitted_at: Option<Instant>,
    },
    /// It is to close, but librdkafka could not yet tell the coordinator that it leaves.
    AboutToClose {
        deadline: Instant,
        forces_rebalance: bool,
    },
    Unsubscribing,
    Closing,
    Closed,
}

impl GroupMembership {
    pub(super) fn new(properties: &Properties) -> Self {
        Self {
            state: JoinState::Stable,
            unanswered: VecDeque::new(),
            is_static: properties.get("group.instance.id").is_some(),
            is_classic: properties.get("group.protocol") != Some("consumer"),
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        !matches!(self.state, JoinState::Stable | JoinState::Joining { .. })
    }

    pub(super) fn close(&mut self, deadline: Instant, forces_rebalance: bool) {
        let now = Instant::now();
        let wait = FIRST_ANSWER_WAIT.min(deadline.saturating_duration_since(now) / 2);
        let deadline = if self.state == JoinState::Stable { now } else { now + wait };
        self.state = JoinState::AboutToClose { deadline, forces_rebalance };
    }

    /// Takes the next step, if it is due. Returns what the caller has to hear of it.
    pub(super) fn advance(&mut self, handle: &ConsumerHandle) -> Option<ConsumerEvent> {
        let has_failed = || handle.client.fatal_error().is_some();
        let has_id =
            || handle.group_metadata().is_some_and(|member| !member.member_id.is_empty()) && !has_failed();
        let has_epoch =
            || !self.is_classic && handle.group_metadata().is_some_and(|member| member.generation > 0);
        let begin_close =
            || if handle.begin_close().is_ok() { JoinState::Closing } else { JoinState::Closed };
        self.state = match self.state {
            // Under the `consumer` protocol, librdkafka does not tell a member that it is to have no partitions.
            JoinState::Joining { admitted_at } if self.unanswered.is_empty() => {
                let admitted_at = has_epoch().then(|| admitted_at.unwrap_or_else(Instant::now));
                self.state = JoinState::Joining { admitted_at };
                admitted_at.filter(|at| at.elapsed() >= ASSIGNMENT_WAIT)?;
                self.unanswered.push_back(None);
                return Some(ConsumerEvent::Rebalance(Rebalance::Assign(Vec::new())));
            }
            JoinState::AboutToClose { deadline, forces_rebalance } => {
                // The coordinator may know the member by an id, or in an epoch, that the member has not heard yet. If it
                // were closed then, it would send no request to leave.
                let can_leave =
                    self.is_static || has_failed() || if self.is_classic { has_id() } else { has_epoch() };
                if !can_leave && Instant::now() < deadline {
                    return None;
                }
                // librdkafka leaves a classic group as the last step of giving up its partitions, so a cooperative member
                // with none would never leave. Nor would a static member. Unsubscribing makes both leave.
                let would_stay =
                    || if self.is_static { forces_rebalance } else { handle.holds_nothing() && has_id() };
                if self.is_classic && would_stay() {
                    drop(handle.call(ListCall::Subscribe, List::new()));
                    JoinState::Unsubscribing
                } else {
                    begin_close()
                }
            }
            JoinState::Unsubscribing if has_id() => JoinState::Unsubscribing,
            JoinState::Unsubscribing => begin_close(),
            JoinState::Closing if handle.is_closed() => JoinState::Closed,
            JoinState::Closing => JoinState::Closing,
            JoinState::Stable | JoinState::Joining { .. } | JoinState::Closed => return None,
        };
        // Only now, or librdkafka would join the group again as soon as a revocation was answered.
        for rebalance in self.unanswered.drain(..).flatten() {
            // Nothing is read any more, so a refusal costs nothing but the wait for the close.
            drop(match rebalance {
                Rebalance::Assign(names) => {
                    handle.call(ListCall::Assign { by_hand: false }, List::of(&names))
                }
                Rebalance::Revoke { names, .. } => handle.call(ListCall::Unassign, List::of(&names)),
            });
        }
        (self.state == JoinState::Closed).then_some(ConsumerEvent::Closed)
    }
}
