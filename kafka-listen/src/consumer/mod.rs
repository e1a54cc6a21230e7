//! Runs one listener: a poll thread for each of its consumers, and workers that call its handler.
//!
//! ```text
//! librdkafka ─► member (poll thread) ─► dispatcher (scheduler) ─► worker ─► handler
//!                  ▲ commits what is settled                        │ ack state: return value, ack, sends
//!                  └───────────── assigned partition (atomic marks) ◄┘
//! ```

mod beat;
mod member;
#[cfg(feature = "testing")]
mod probe;
mod seek;
mod stall;
mod topics;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::member::MemberHandle;
#[cfg(feature = "testing")]
pub(crate) use self::member::{Held, Inspection};
pub use self::seek::SeekTo;
use crate::config::ListenerSettings;
use crate::dispatch::Dispatcher;
use crate::dispatch::caller;
use crate::dispatch::context::{Context, Services};
use crate::error::{Error, Uncommitted};
use crate::health::{ListenerHealth, ListenerState, PartitionHealth};
use crate::listener::Listener;
use crate::record::TopicPartition;

/// The time left for the last commit when handlers have used up the whole drain.
pub(crate) const COMMIT_GRACE: Duration = Duration::from_secs(1);

/// The time left to leave the group when the last commit has used up all of its own.
const LEAVE_GRACE: Duration = Duration::from_millis(300);

/// A poll thread that has missed its deadline by this much is left behind.
const THREAD_GRACE: Duration = Duration::from_millis(50);

/// How long a start waits for the assignment hook, which may itself be waiting for the handle that the start returns.
const HOOK_WAIT: Duration = Duration::from_secs(1);

/// How far a member has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Joining,
    /// It has its first assignment, and the hook for that is running.
    Assigned,
    Joined,
    Ended,
}

pub(crate) struct Container {
    context: Arc<Context>,
    /// The latest run, which may have ended.
    run: Mutex<Option<Run>>,
    /// Held while a run starts.
    starting: tokio::sync::Mutex<()>,
}

/// One period from start to stop.
#[derive(Clone)]
struct Run {
    dispatcher: Arc<Dispatcher>,
    members: Vec<MemberHandle>,
}

impl Container {
    pub(crate) fn new(listener: Listener, settings: ListenerSettings, services: &Services) -> Self {
        let context = Arc::new(Context::new(listener, settings, services));
        Self { context, run: Mutex::default(), starting: tokio::sync::Mutex::default() }
    }

    pub(crate) fn id(&self) -> &str {
        &self.context.id
    }

    pub(crate) fn starts_with_the_app(&self) -> bool {
        self.context.settings.auto_start
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running().is_some()
    }

    /// Whether its latest run stopped by itself.
    pub(crate) fn has_failed(&self) -> bool {
        self.run.lock().as_ref().is_some_and(|run| run.dispatcher.stop.has_failed())
    }

    /// Starts the consumers, unless they are running. They join their group in the background.
    pub(crate) async fn start(&self) -> Result<(), Error> {
        if self.is_the_caller() {
            let stopping =
                || self.refusal("it is stopping, and waits for the handler or hook that asks".to_owned());
            return self.running().map(drop).ok_or_else(stopping);
        }
        let _starting = self.starting.lock().await;
        if self.is_running() {
            return Ok(());
        }
        self.stopped().await;
        self.context.problems.withdraw_if(|_, _| true);
        let topics = Arc::new(topics::first_refresh(&self.context).await?);

        // Locked first, so that a hook which runs at once finds its listener running.
        let mut latest = self.run.lock();
        let dispatcher = Dispatcher::start(Arc::clone(&self.context));
        let members =
            (0..self.context.settings.consumers).map(|index| member::spawn(&dispatcher, index, &topics));
        let members =
            members.collect::<Result<Vec<_>, _>>().inspect_err(|_| dispatcher.begin_stop(Instant::now()))?;
        let run = Run { dispatcher, members };
        run.spawn(topics::watch(run.clone(), topics));
        stall::watch(&run);
        *latest = Some(run.clone());
        drop(latest);

        // Read only now that the run can be seen, so that neither a pause nor a shutdown slips between.
        run.dispatcher.follow_pause();
        if *self.context.app_stopping.borrow() {
            self.begin_stop(Instant::now());
        }
        Ok(())
    }

    /// Waits until every consumer has joined its group, or the listener has failed, or `deadline`.
    pub(crate) async fn joined(&self, deadline: Instant) -> Result<(), Error> {
        let Some(run) = self.run_unless_caller() else { return Ok(()) };
        if tokio::time::timeout_at(deadline.into(), run.reached(Phase::Assigned)).await.is_ok() {
            let _ = tokio::time::timeout(HOOK_WAIT, run.reached(Phase::Joined)).await;
        } else {
            tracing::warn!(listener = self.id(), "still joining its group; that goes on in the background");
        }
        self.context.fatal_error().map_or(Ok(()), Err)
    }

    /// Stops dispatch at once. Handlers that are running have until `deadline`.
    pub(crate) fn begin_stop(&self, deadline: Instant) {
        if let Some(run) = self.running() {
            run.dispatcher.begin_stop(deadline);
        }
    }

    /// Waits for a run that is stopping to end, and returns what it could not commit.
    ///
    /// For the listener's own handlers and hooks it returns at once, since the run is waiting for them.
    pub(crate) async fn stopped(&self) -> Vec<Uncommitted> {
        let Some(run) = self.run_unless_caller() else { return Vec::new() };
        let Some(deadline) = run.dispatcher.stop.deadline() else { return Vec::new() };
        let give_up_at = deadline + COMMIT_GRACE + LEAVE_GRACE + THREAD_GRACE;
        if tokio::time::timeout_at(give_up_at.into(), run.reached(Phase::Ended)).await.is_err() {
            tracing::warn!(listener = self.id(), "did not stop in time, and is left to end by itself");
        }
        run.members.iter().flat_map(|member| std::mem::take(&mut *member.status.uncommitted.lock())).collect()
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.context.set_paused(paused);
        if let Some(run) = self.running() {
            run.dispatcher.follow_pause();
        }
    }

    pub(crate) fn health(&self) -> ListenerHealth {
        let run = self.run.lock().clone();
        let state = match &run {
            Some(run) if run.dispatcher.stop.has_failed() => ListenerState::Failed,
            Some(run) if run.dispatcher.stop.deadline().is_none() => {
                // Brings an outage up to date: an acknowledgment that ends one takes no lock.
                run.dispatcher.schedule(|_, _| ());
                if run.members.iter().any(|member| *member.status.phase.borrow() < Phase::Joined) {
                    ListenerState::Starting
                } else if self.context.is_paused() {
                    ListenerState::Paused
                } else {
                    ListenerState::Running
                }
            }
            _ => ListenerState::Stopped,
        };
        let members = run.iter().flat_map(|run| &run.members);
        let mut partitions: Vec<_> =
            members.flat_map(|member| member.status.partitions.lock().clone()).collect();
        partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        ListenerHealth {
            id: self.context.id.clone(),
            group: self.context.settings.group.clone(),
            state,
            problems: if state == ListenerState::Stopped { Vec::new() } else { self.context.problems.list() },
            partitions,
        }
    }

    fn running(&self) -> Option<Run> {
        self.run.lock().clone().filter(|run| run.dispatcher.stop.deadline().is_none())
    }

    /// Whether the current task is one of this listener's handlers or hooks.
    fn is_the_caller(&self) -> bool {
        self.run.lock().as_ref().is_some_and(|run| caller::is_within(&run.dispatcher))
    }

    fn run_unless_caller(&self) -> Option<Run> {
        self.run.lock().clone().filter(|run| !caller::is_within(&run.dispatcher))
    }

    fn refusal(&self, reason: String) -> Error {
        Error::Control { listener: self.context.id.clone(), reason }
    }
}

impl Run {
    /// Runs `work` in the background until this run has ended.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let run = self.clone();
        self.dispatcher.context.runtime.spawn(async move {
            tokio::select! {
                () = run.reached(Phase::Ended) => {}
                () = work => {}
            }
        });
    }

    async fn reached(&self, phase: Phase) {
        for member in &self.members {
            member.reached(phase).await;
        }
    }

    fn partitions_where(&self, keep: impl Fn(&PartitionHealth) -> bool) -> Vec<TopicPartition> {
        let held = self.members.iter().flat_map(|member| member.status.partitions.lock().clone());
        held.filter(keep)
            .map(|held| TopicPartition { topic: held.topic, partition: held.partition })
            .collect()
    }
}
