//! Repeats an admin request through transient errors, up to a deadline.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::client::admin::{AdminAttempt, AdminClient, AdminError, AdminResult};
use crate::client::thread::spawn;

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

/// While describing topics takes longer than this, adaptive timeouts grow in proportion, up to [`MOST_SLOWDOWN`] times.
const USUAL_DESCRIBE_TIME: Duration = Duration::from_millis(750);
pub(super) const MOST_SLOWDOWN: f64 = 4.0;

#[derive(Debug, Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) total: Duration,
    pub(super) per_attempt: Duration,
    /// Both timeouts grow while the cluster is slow, when an early retry would only queue behind the first request.
    pub(super) is_adaptive: bool,
}

pub(super) struct RetryingClient {
    /// `None` only while this is being dropped.
    client: Option<Box<dyn AdminClient>>,
    /// The factor by which adaptive timeouts are multiplied.
    slowdown: Mutex<f64>,
}

impl RetryingClient {
    pub(super) fn new(client: Box<dyn AdminClient>) -> Self {
        Self { client: Some(client), slowdown: Mutex::new(1.0) }
    }

    pub(super) fn client(&self) -> &dyn AdminClient {
        self.client.as_deref().expect("the client is taken only on drop")
    }

    /// Blocks until an attempt succeeds or fails fatally, the time is up, or the result is no longer wanted.
    pub(super) fn retry<T>(
        &self,
        timeouts: Timeouts,
        is_wanted: &dyn Fn() -> bool,
        mut attempt: impl FnMut(&dyn AdminAttempt) -> AdminResult<T>,
    ) -> AdminResult<T> {
        let slowdown = if timeouts.is_adaptive { *self.slowdown.lock() } else { 1.0 };
        let deadline = Instant::now() + timeouts.total.mul_f64(slowdown);
        let (mut backoff, mut connection_error) = (FIRST_BACKOFF, None);
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let result =
                attempt(&*self.client().attempt(timeouts.per_attempt.mul_f64(slowdown).min(time_left)));
            connection_error = self.client().take_connection_error().or(connection_error);
            match (result, &connection_error) {
                (Err(AdminError { is_retriable: true, .. }), _)
                    if Instant::now() + 2 * backoff < deadline && is_wanted() => {}
                (Err(AdminError { reason, is_retriable: true }), Some(error)) => {
                    return Err(AdminError::retriable(format!("{reason} ({error})")));
                }
                (result, _) => return result,
            }
            std::thread::sleep(backoff);
            backoff = LONGEST_BACKOFF.min(2 * backoff);
        }
    }

    /// An attempt that timed out counts too, so that the timeouts also grow when the cluster slows down suddenly.
    pub(super) fn note_describe_time(&self, time: Duration) {
        *self.slowdown.lock() = time.div_duration_f64(USUAL_DESCRIBE_TIME).clamp(1.0, MOST_SLOWDOWN);
    }
}

impl Drop for RetryingClient {
    fn drop(&mut self) {
        // Dropping a client blocks, so it gets a thread. If no thread can be started, the client is dropped here.
        let client = self.client.take();
        drop(spawn("kafka-close", move || drop(client)));
    }
}
