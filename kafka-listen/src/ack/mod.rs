//! Manual acknowledgment.

mod fake;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

pub use fake::{AckOutcome, AckProbe};

/// The right to settle the record, or the batch, of one handler call.
///
/// Taking it as an argument puts the listener in manual mode: returning `Ok` no longer settles anything.
/// It may be kept and used later, from any task or thread and in any order; the next record starts when the
/// handler returns. Dropping it unused is a failed attempt, and the record comes again.
#[must_use = "dropping an Acknowledgment fails the attempt; call `acknowledge()`"]
pub struct Acknowledgment {
    /// `None` once used.
    target: Option<Arc<dyn Acknowledge>>,
}

/// What an [`Acknowledgment`] reports to: a live handler call, or a fake.
pub(crate) trait Acknowledge: Send + Sync {
    /// Settles every record. `stored` is answered once the broker has stored the commit.
    fn acknowledge(self: Arc<Self>, stored: Option<CommitReply>);

    /// Settles the first `count` records.
    fn acknowledge_first(self: Arc<Self>, count: usize);

    fn decline(&self, how: Decline);
}

/// Dropping it unanswered means [`CommitError::Revoked`].
pub(crate) type CommitReply = oneshot::Sender<Result<(), CommitError>>;

/// How a handler gave its records back.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Decline {
    Dropped,
    Nack { index: Option<usize>, delay: Duration },
}

/// Why [`Acknowledgment::commit`] could not store its record as done.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommitError {
    /// The listener lost the partition first. Its next owner may get the record again.
    #[error("not committed: the listener no longer holds the partition")]
    Revoked,
    /// A send failed that was made for this record, or for an earlier one that it follows, so the record comes again.
    #[error("not committed: a send made for the record, or for one before it, failed: {0}")]
    SendFailed(String),
    /// The call has [work after its handler](crate::Call::after_handler) that failed, or that cannot run before the
    /// caller of `commit` has returned.
    #[error("not committed: {0}")]
    AfterHandler(String),
}

impl Acknowledgment {
    pub(crate) fn new(target: Arc<dyn Acknowledge>) -> Self {
        Self { target: Some(target) }
    }

    /// Settles the record, for good: it does not come again even if the handler then fails.
    ///
    /// It takes effect once the broker has confirmed the call's sends, and those of earlier records that the listener's
    /// `ordering` ties it to. If one of them fails, the record comes again after all.
    /// If the call has [work after its handler](crate::Call::after_handler), it takes effect only if that succeeds.
    /// The offset is committed shortly after, in the background.
    pub fn acknowledge(mut self) {
        self.take().acknowledge(None);
    }

    /// Acknowledges at once, and resolves when the broker has stored this record as done.
    ///
    /// It waits for the sends of earlier records, but not for their acknowledgments: a gap is described in the commit's metadata.
    /// A commit that fails is tried again for as long as the listener holds the partition.
    pub fn commit(mut self) -> impl Future<Output = Result<(), CommitError>> + Send + 'static {
        let (reply, stored) = oneshot::channel();
        self.take().acknowledge(Some(reply));
        async { stored.await.unwrap_or(Err(CommitError::Revoked)) }
    }

    /// Fails this attempt. If any are left, the next one comes after `delay` in place of the back-off.
    pub fn nack(mut self, delay: Duration) {
        self.take().decline(Decline::Nack { index: None, delay });
    }

    /// Settles the records of a batch up to and including `index`. The rest still need an answer.
    pub fn acknowledge_through(&self, index: usize) {
        if let Some(target) = &self.target {
            Arc::clone(target).acknowledge_first(index.saturating_add(1));
        }
    }

    /// Settles the records of a batch before `index`, and fails the one at `index` as [`nack`](Self::nack) does.
    /// Those after it come again, and lose no attempt.
    pub fn nack_at(mut self, index: usize, delay: Duration) {
        let target = self.take();
        Arc::clone(&target).acknowledge_first(index);
        target.decline(Decline::Nack { index: Some(index), delay });
    }

    fn take(&mut self) -> Arc<dyn Acknowledge> {
        self.target.take().expect("only methods that consume the acknowledgment take its target")
    }
}

impl Drop for Acknowledgment {
    fn drop(&mut self) {
        if let Some(target) = self.target.take() {
            target.decline(Decline::Dropped);
        }
    }
}

impl fmt::Debug for Acknowledgment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acknowledgment").finish_non_exhaustive()
    }
}
