//! Watching and steering a running app.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::consumer::{Container, SeekTo};
use crate::error::{Error, Unfinished};
use crate::health::{Health, ListenerHealth, ProblemKind};
use crate::policy::retry::after;
use crate::record::TopicPartition;

/// How long a start waits for listeners to join their groups.
pub(super) const JOIN_WAIT: Duration = Duration::from_secs(10);

/// Health and run-time controls of an app. Cheap to clone, so an HTTP server can share it.
///
/// Each control names a listener by its id, fails for an id that the app does not have, and acts on this process only.
#[derive(Clone)]
pub struct AppHandle(pub(super) Arc<AppShared>);

pub(super) struct AppShared {
    pub(super) containers: Vec<Container>,
    pub(super) stopping: watch::Sender<bool>,
    pub(super) drain_timeout: Duration,
}

impl AppHandle {
    /// The state of every listener. It does no I/O, and its figures are at most a second old.
    pub fn health(&self) -> Health {
        let listeners: Vec<ListenerHealth> = self.containers().map(Container::health).collect();
        Health {
            ready: !self.is_stopping() && listeners.iter().all(ListenerHealth::is_ready),
            live: listeners.iter().all(|listener| listener.problem(ProblemKind::Fatal).is_none()),
            listeners,
        }
    }

    /// Resolves when the app begins to shut down. It suits axum's `with_graceful_shutdown`.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopping = self.0.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    /// Whether the app has begun to shut down.
    pub fn is_stopping(&self) -> bool {
        *self.0.stopping.borrow()
    }

    /// Starts no more handler calls until [`resume`](Self::resume). Those that are running finish.
    ///
    /// The listener keeps its partitions, and stays paused through rebalances and restarts.
    pub fn pause(&self, listener: &str) -> Result<(), Error> {
        self.find(listener).map(|container| container.set_paused(true))
    }

    /// Ends a pause.
    pub fn resume(&self, listener: &str) -> Result<(), Error> {
        self.find(listener).map(|container| container.set_paused(false))
    }

    /// Drains the listener, commits and leaves its group, as a shutdown does.
    ///
    /// Called by the listener's own handler or hook, it returns as soon as dispatch has stopped.
    ///
    /// # Errors
    /// [`Error::Unfinished`] if some progress could not be committed in time.
    pub async fn stop(&self, listener: &str) -> Result<(), Error> {
        let container = self.find(listener)?;
        container.begin_stop(self.drain_deadline());
        Unfinished { uncommitted: container.stopped().await, unsent: Vec::new() }.into_result()
    }

    /// Starts a listener that is stopped, has failed, or has `auto_start = false`, and waits for it to join its group.
    pub async fn start(&self, listener: &str) -> Result<(), Error> {
        let container = self.find(listener)?;
        if self.is_stopping() {
            return Err(Error::Control {
                listener: listener.to_owned(),
                reason: "the app is shutting down".to_owned(),
            });
        }
        container.start().await?;
        container.joined(Instant::now() + JOIN_WAIT).await
    }

    /// Moves one partition to an offset, a time or an end of its log, and commits that.
    ///
    /// Calls that are running finish first, or are cancelled at the drain deadline. Records that had been fetched,
    /// and acknowledgments that are still held, are forgotten. Called by the listener's own handler or hook, it does
    /// not wait for that: no further record is handled from the old position.
    ///
    /// # Errors
    /// If the listener does not hold the partition, or the offset is outside its log.
    pub async fn seek(
        &self,
        listener: &str,
        topic: &str,
        partition: i32,
        to: impl Into<SeekTo>,
    ) -> Result<(), Error> {
        self.find(listener)?.seek(Some(TopicPartition::new(topic, partition)), to.into()).await
    }

    /// Like [`seek`](Self::seek), for every partition that the listener holds, retry topics apart.
    pub async fn seek_all(&self, listener: &str, to: impl Into<SeekTo>) -> Result<(), Error> {
        self.find(listener)?.seek(None, to.into()).await
    }

    /// Settles a record without handling it, as for one that [`health`](Self::health) shows to be stuck.
    ///
    /// An async handler that is at work on it is cancelled. No dead letter is written.
    ///
    /// # Errors
    /// If the listener has no such unsettled record.
    pub async fn skip(&self, listener: &str, topic: &str, partition: i32, offset: i64) -> Result<(), Error> {
        self.find(listener)?.skip(TopicPartition::new(topic, partition), offset).await
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.0.containers.iter()
    }

    /// Stops all dispatch. Handlers that are running have until `deadline`.
    pub(crate) fn begin_shutdown(&self, deadline: Instant) {
        self.0.stopping.send_replace(true);
        self.containers().for_each(|container| container.begin_stop(deadline));
    }

    pub(super) fn drain_deadline(&self) -> Instant {
        after(Instant::now(), self.0.drain_timeout)
    }

    pub(super) fn find(&self, listener: &str) -> Result<&Container, Error> {
        self.containers().find(|container| container.id() == listener).ok_or_else(|| Error::UnknownListener {
            listener: listener.to_owned(),
            known: self.containers().map(|container| container.id().to_owned()).collect(),
        })
    }
}

impl fmt::Debug for AppHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AppHandle").field(&self.containers().map(Container::id).collect::<Vec<_>>()).finish()
    }
}
