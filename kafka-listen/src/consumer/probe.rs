//! What the test kit needs to know about listeners.

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::container::Container;
use super::inspect::Inspection;
use super::thread::PollCommand;
use crate::codec::States;
use crate::config::ListenerSettings;

impl Container {
    pub(crate) fn settings(&self) -> &ListenerSettings {
        &self.context.settings
    }

    pub(crate) fn states(&self) -> &States {
        &self.context.states
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.starting.try_lock().is_err()
    }

    /// Asks each running consumer how things stand. One that is in a rebalance answers after it, or else not at all.
    pub(crate) fn inspect(
        &self,
        give_up_at: Instant,
    ) -> impl Future<Output = Vec<Option<Inspection>>> + use<> {
        let mut answers = Vec::new();
        for member in self.running().iter().flat_map(|run| &run.members) {
            let (reply, answer) = oneshot::channel();
            member.command(PollCommand::Inspect(reply));
            answers.push(answer);
        }
        async move {
            let mut inspections = Vec::new();
            for answer in answers {
                inspections.push(timeout_at(give_up_at, answer).await.ok().and_then(Result::ok));
            }
            inspections
        }
    }

    /// Has the listener look for new topics and partitions now.
    pub(crate) fn refresh_at_once(&self) {
        self.context.refresh_at_once.notify_one();
    }
}
