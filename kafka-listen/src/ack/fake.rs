//! An acknowledgment for unit tests.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Acknowledge, Acknowledgment, CommitReply, Decline};

/// What a handler did with a fake [`Acknowledgment`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AckOutcome {
    /// Nothing yet: somebody still holds it.
    #[default]
    Pending,
    /// It called `acknowledge()`.
    Acknowledged,
    /// It called `commit()`.
    Committed,
    /// It called `nack` or `nack_at`, with this delay.
    Nacked(Duration),
    /// It dropped it unused, which a listener counts as a failed attempt.
    Dropped,
}

/// Watches a fake [`Acknowledgment`].
#[derive(Debug, Clone)]
pub struct AckProbe(Arc<FakeAck>);

#[derive(Debug, Default)]
struct FakeAck {
    outcome: Mutex<AckOutcome>,
    leading: Mutex<usize>,
}

impl Acknowledgment {
    /// An acknowledgment to pass to a handler in a unit test, and a probe that tells what became of it.
    ///
    /// ```
    /// # use kafka_listen::Acknowledgment;
    /// let (ack, probe) = Acknowledgment::fake();
    /// ack.acknowledge();
    /// assert!(probe.is_acknowledged());
    /// ```
    pub fn fake() -> (Self, AckProbe) {
        let fake = Arc::new(FakeAck::default());
        (Self::new(fake.clone()), AckProbe(fake))
    }
}

impl AckProbe {
    /// What has been done with the acknowledgment so far.
    pub fn outcome(&self) -> AckOutcome {
        *self.0.outcome.lock()
    }

    /// Whether `acknowledge()` or `commit()` was called.
    pub fn is_acknowledged(&self) -> bool {
        matches!(self.outcome(), AckOutcome::Acknowledged | AckOutcome::Committed)
    }

    /// How many leading records of a batch `acknowledge_through` or `nack_at` settled.
    pub fn partly_acknowledged(&self) -> usize {
        *self.0.leading.lock()
    }
}

impl Acknowledge for FakeAck {
    fn acknowledge(self: Arc<Self>, stored: Option<CommitReply>) {
        *self.outcome.lock() =
            if stored.is_some() { AckOutcome::Committed } else { AckOutcome::Acknowledged };
        if let Some(stored) = stored {
            let _ = stored.send(Ok(()));
        }
    }

    fn acknowledge_first(self: Arc<Self>, count: usize) {
        let mut leading = self.leading.lock();
        *leading = count.max(*leading);
    }

    fn decline(&self, how: Decline) {
        *self.outcome.lock() = match how {
            Decline::Dropped => AckOutcome::Dropped,
            Decline::Nack { delay, .. } => AckOutcome::Nacked(delay),
        };
    }
}
