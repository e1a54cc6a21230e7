//! An app that has started, and how it ends.

use std::fmt;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::handle::AppHandle;
use super::signal::termination;
use crate::consumer::Container;
use crate::dispatch::context::ListenerFailure;
use crate::error::{Error, Unfinished};
use crate::health::ProblemKind;
use crate::producer::KafkaTemplate;

/// The time left for sends when the listeners have used up the whole drain.
const CLOSE_GRACE: Duration = Duration::from_millis(100);

/// An app whose listeners are at work.
///
/// End it with [`shutdown`](Self::shutdown) or [`run_until_signal`](Self::run_until_signal). Dropping it cancels
/// the running handlers and waits for nothing, so what had not been committed may come again.
#[must_use = "dropping a RunningApp stops its listeners"]
pub struct RunningApp {
    pub(super) handle: AppHandle,
    pub(super) template: KafkaTemplate,
    pub(super) failures: mpsc::UnboundedReceiver<ListenerFailure>,
}

impl RunningApp {
    /// The app's template. It connects at its first send, and closes when the app has stopped.
    pub fn template(&self) -> KafkaTemplate {
        self.template.clone()
    }

    /// Health and run-time controls.
    pub fn handle(&self) -> AppHandle {
        self.handle.clone()
    }

    /// Stops dispatch, lets running handlers finish, commits, leaves the groups, and closes the producer last.
    ///
    /// Handlers have until the drain timeout, 10 s by default. With every broker down it takes at most 1.5 s more.
    ///
    /// # Errors
    /// [`Error::Unfinished`] lists what was not committed or sent in time.
    pub async fn shutdown(self) -> Result<(), Error> {
        let deadline = self.handle.drain_deadline();
        self.handle.begin_shutdown(deadline);
        let mut uncommitted = Vec::new();
        for container in self.handle.containers() {
            uncommitted.extend(container.stopped().await);
        }
        let unsent = self.template.close_by(deadline.max(Instant::now() + CLOSE_GRACE)).await;
        Unfinished { uncommitted, unsent }.into_result()
    }

    /// Runs until SIGINT or SIGTERM (Ctrl-C on Windows), then shuts down.
    ///
    /// # Errors
    /// As for [`run_until`](Self::run_until).
    pub async fn run_until_signal(self) -> Result<(), Error> {
        self.run_until(termination().map_err(Error::Signal)?).await
    }

    /// Runs until `stop` resolves, then shuts down.
    ///
    /// # Errors
    /// [`Error::ListenerFailed`], after shutting down early, if a listener meets an error that will not heal, or
    /// stops under `on_failure = stop` and leaves none running. Otherwise as for [`shutdown`](Self::shutdown).
    pub async fn run_until(mut self, stop: impl Future) -> Result<(), Error> {
        let failure = tokio::select! {
            biased;
            Some(failure) = self.final_failure() => Some(failure),
            _ = stop => None,
        };
        let ended = self.shutdown().await;
        let Some(ListenerFailure { listener, reason, .. }) = failure else { return ended };
        if let Err(error) = ended {
            tracing::warn!(%error, "the shutdown was not clean");
        }
        Err(Error::ListenerFailed { listener, reason })
    }

    /// Waits for a failure that ends the app.
    async fn final_failure(&mut self) -> Option<ListenerFailure> {
        loop {
            let failure = self.failures.recv().await?;
            let failed_still =
                self.handle.containers().any(|it| it.id() == failure.listener && it.has_failed());
            let none_left = !self.handle.containers().any(Container::is_running);
            if failed_still && (failure.kind == ProblemKind::Fatal || none_left) {
                return Some(failure);
            }
        }
    }
}

impl Drop for RunningApp {
    fn drop(&mut self) {
        self.handle.begin_shutdown(Instant::now());
    }
}

impl fmt::Debug for RunningApp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningApp").field(&self.handle).finish()
    }
}
