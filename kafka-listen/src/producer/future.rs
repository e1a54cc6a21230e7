//! What a send gives back.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::in_flight::Turn;
use super::pending::{Callback, Outcome, Pending, contain_panic, log_unobserved};
use super::pipeline::Pipeline;
use crate::client::rdkafka::producer::Written;
use crate::error::SendError;
use crate::record::TopicName;

/// Where a record was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SendResult {
    /// The topic.
    pub topic: TopicName,
    /// The partition.
    pub partition: i32,
    /// The record's offset in it.
    pub offset: i64,
    /// In milliseconds since 1970. It is the broker's if the topic keeps log-append time.
    pub timestamp: i64,
}

impl SendResult {
    #[inline]
    pub(super) fn new(topic: TopicName, Written { partition, offset, timestamp }: Written) -> Self {
        Self { topic, partition, offset, timestamp }
    }
}

/// A send that is under way. It resolves when a broker has confirmed the record, or when the send has failed for good.
///
/// Dropping it cancels nothing. If the send then fails, that is logged.
pub struct SendFuture(Stage);

enum Stage {
    Sent {
        pending: Arc<Pending>,
        pipeline: Arc<Pipeline>,
        turn: Option<Turn>,
    },
    /// It never reached the producer.
    Ready(Box<Outcome>),
    Taken,
}

impl SendFuture {
    #[inline]
    pub(super) fn sent(pending: Arc<Pending>, pipeline: Arc<Pipeline>, turn: Option<Turn>) -> Self {
        Self(Stage::Sent { pending, pipeline, turn })
    }

    pub(super) fn ready(outcome: Outcome) -> Self {
        Self(Stage::Ready(Box::new(outcome)))
    }

    /// Blocks this thread until the send resolves. It is for sync code, and needs no runtime.
    pub fn wait(self) -> Result<SendResult, SendError> {
        pollster::block_on(self)
    }

    /// Has exactly one of the two called when the send resolves. Awaiting the result waits only for room in the queue.
    ///
    /// Callbacks run one at a time on the template's callback thread, for each partition in the order of the sends.
    /// They may send, and may spawn tasks on the runtime that the template was made on. A slow one delays the others.
    /// For a send that was refused on the spot, `on_failure` runs here and now.
    #[inline]
    pub fn add_callback(
        mut self,
        on_success: impl FnOnce(SendResult) + Send + 'static,
        on_failure: impl FnOnce(SendError) + Send + 'static,
    ) -> Queued {
        let callback = move |outcome: Outcome| outcome.map_or_else(on_failure, on_success);
        match std::mem::replace(&mut self.0, Stage::Taken) {
            Stage::Sent { pending, pipeline, turn } => {
                let turn = match pending.set_callback(Callback::new(callback)) {
                    Some((callback, outcome)) => pipeline.call_back_late(callback, outcome),
                    None => turn,
                };
                Queued(turn.map(|turn| (pipeline, turn)))
            }
            Stage::Ready(outcome) => {
                contain_panic(|| callback(*outcome));
                Queued(None)
            }
            Stage::Taken => panic!("`add_callback` on a `SendFuture` that has already given its result"),
        }
    }

    /// Waits for room in the queue, and leaves the result where it is.
    pub(super) fn room(&self) -> Queued {
        match &self.0 {
            Stage::Sent { pipeline, turn: Some(turn), .. } => Queued(Some((Arc::clone(pipeline), *turn))),
            _ => Queued(None),
        }
    }
}

impl Future for SendFuture {
    type Output = Result<SendResult, SendError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Stage::Sent { pending, .. } = &self.0 {
            let outcome = ready!(pending.poll(context.waker()));
            self.0 = Stage::Taken;
            return Poll::Ready(outcome);
        }
        match std::mem::replace(&mut self.0, Stage::Taken) {
            Stage::Ready(outcome) => Poll::Ready(*outcome),
            _ => panic!("a `SendFuture` was polled after it had given its result"),
        }
    }
}

impl Drop for SendFuture {
    #[inline]
    fn drop(&mut self) {
        let unseen = match &self.0 {
            Stage::Sent { pending, .. } => pending.abandon().and_then(Result::err),
            Stage::Ready(outcome) => Outcome::clone(outcome).err(),
            Stage::Taken => None,
        };
        unseen.inspect(|error| log_unobserved(error, 1));
    }
}

impl fmt::Debug for SendFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendFuture").finish_non_exhaustive()
    }
}

/// Resolves when a send has room in the queue, which is at once unless the cluster or the callbacks are behind.
///
/// Await it to keep a fast loop of sends from ending in [`SendError::QueueFull`]. Dropping it cancels nothing.
pub struct Queued(Option<(Arc<Pipeline>, Turn)>);

impl Queued {
    /// Blocks this thread until there is room. It is for sync code, and needs no runtime.
    #[inline]
    pub fn wait(self) {
        if self.0.is_some() {
            pollster::block_on(self);
        }
    }
}

impl Future for Queued {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match &self.0 {
            Some((pipeline, turn)) if !pipeline.wait_for(*turn, context.waker()) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }
}

impl fmt::Debug for Queued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queued").finish_non_exhaustive()
    }
}

/// Some records of a [`send_all`](super::KafkaTemplate::send_all) were not confirmed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SendAllError {
    /// What became of each record, in the order that they were given in.
    pub results: Vec<Result<SendResult, SendError>>,
}

impl fmt::Display for SendAllError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut failures = self.results.iter().filter_map(|result| result.as_ref().err());
        write!(f, "{} of {} records were not confirmed", failures.clone().count(), self.results.len())?;
        failures.next().map_or(Ok(()), |first| write!(f, "; the first: {first}"))
    }
}

impl std::error::Error for SendAllError {}
