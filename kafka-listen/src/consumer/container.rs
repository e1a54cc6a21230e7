//! The controls of one listener: start, stop, pause, seek and health, across all its members.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::event::{MemberEvent, Phase};
use super::state::{COMMIT_GRACE, LEAVE_GRACE};
use super::thread::MemberHandle;
use super::{stall, topic_watcher};
use crate::admin::OffsetSpec;
use crate::config::ListenerSettings;
use crate::dispatch::context::{Context, Services};
use crate::dispatch::{self, Dispatcher, caller};
use crate::error::{Error, Uncommitted};
use crate::health::{ListenerHealth, ListenerState};
use crate::listener::Listener;
use crate::policy::window::Position;
use crate::record::TopicPartition;

/// A poll thread that has missed its deadline by this much is left behind.
const THREAD_GRACE: Duration = Duration::from_millis(50);

/// How long a start waits for the assignment hook, which may itself be waiting for the handle that the start returns.
const HOOK_WAIT: Duration = Duration::from_secs(1);

/// Where to move a listener.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// The oldest record that still exists.
    Earliest,
    /// The end of the log, past every record in it.
    Latest,
    /// This offset, which must lie between the two.
    Offset(i64),
    /// The first record with this timestamp or a later one, or the end if there is none.
    Time(SystemTime),
}

impl From<i64> for SeekTo {
    fn from(offset: i64) -> Self {
        Self::Offset(offset)
    }
}

impl From<SystemTime> for SeekTo {
    fn from(time: SystemTime) -> Self {
        Self::Time(time)
    }
}

pub(crate) struct Container {
    pub(super) context: Arc<Context>,
    /// The latest run, which may have ended.
    run: Mutex<Option<Run>>,
    /// Held while a run starts.
    pub(super) starting: tokio::sync::Mutex<()>,
}

/// One period from start to stop.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) members: Vec<MemberHandle>,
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
        self.run.lock().as_ref().is_some_and(|run| run.dispatcher.has_failed())
    }

    /// Starts the consumers, unless they are running. They join their group in the background.
    pub(crate) async fn start(&self) -> Result<(), Error> {
        if self.is_the_caller() {
            let stopping = || {
                self.control_error("it is stopping, and waits for the handler or hook that asks".to_owned())
            };
            return self.running().map(drop).ok_or_else(stopping);
        }
        let _starting = self.starting.lock().await;
        if self.is_running() {
            return Ok(());
        }
        self.stopped().await;
        self.context.problems.withdraw_if(|_, _| true);
        let topics = Arc::new(topic_watcher::first_refresh(&self.context).await?);

        // Locked first, so that a hook which runs at once finds its listener running.
        let mut latest = self.run.lock();
        let dispatcher = dispatch::start(Arc::clone(&self.context));
        let members = (0..self.context.settings.consumers)
            .map(|index| MemberHandle::spawn(&dispatcher, index, &topics));
        let members =
            members.collect::<Result<Vec<_>, _>>().inspect_err(|_| dispatcher.begin_stop(Instant::now()))?;
        let run = Run { dispatcher, members };
        run.spawn(topic_watcher::watch(Arc::clone(&self.context), run.members.clone(), topics));
        for (index, member) in run.members.iter().enumerate() {
            run.spawn(stall::watch(Arc::clone(&self.context), Arc::clone(&member.status), index));
        }
        *latest = Some(run.clone());
        drop(latest);

        // Read only now that the run can be seen, so that neither a pause nor a shutdown slips between.
        run.dispatcher.follow_pause();
        if *self.context.app.stopping.borrow() {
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
        let Some(deadline) = run.dispatcher.stop_deadline() else { return Vec::new() };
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

    /// Moves `only`, or else every partition that the listener holds, retry topics apart.
    pub(crate) async fn seek(&self, only: Option<TopicPartition>, to: SeekTo) -> Result<(), Error> {
        let run = self.running().ok_or_else(|| self.control_error("it is not running".to_owned()))?;
        let mut names: Vec<_> =
            run.members.iter().flat_map(|member| member.status.partitions_where(|_| true)).collect();
        match &only {
            Some(name) => names.retain(|held| held == name),
            None => names.retain(|held| self.context.settings.is_source(&held.topic)),
        }
        if let Some(name) = only.filter(|_| names.is_empty()) {
            return Err(self.control_error(format!("it does not hold {name}")));
        }
        let targets = self.positions_for(&names, to).await?;
        let (pending, mut none_pending) = mpsc::channel(1);
        let mut moved = 0;
        for member in &run.members {
            let (reply, answer) = oneshot::channel();
            member.send(MemberEvent::Seek {
                targets: targets.clone(),
                moved: reply,
                pending: pending.clone(),
            });
            moved += answer.await.unwrap_or_default();
        }
        drop(pending);
        // A partition moves once its running calls have ended, and the caller may be one of those.
        if !self.is_the_caller() {
            none_pending.recv().await;
        }
        match names.len().saturating_sub(moved) {
            0 => Ok(()),
            lost => {
                Err(self.control_error(format!("it lost {lost} of the partitions before it could move them")))
            }
        }
    }

    async fn positions_for(
        &self,
        names: &[TopicPartition],
        to: SeekTo,
    ) -> Result<BTreeMap<TopicPartition, Position>, Error> {
        let look_up = async |spec| self.context.app.admin.positions(names, spec).await;
        match to {
            SeekTo::Earliest => look_up(OffsetSpec::Earliest).await,
            SeekTo::Latest => look_up(OffsetSpec::Latest).await,
            SeekTo::Time(time) => {
                // The end is read first, so that a record written in between is not skipped.
                let mut positions = look_up(OffsetSpec::Latest).await?;
                positions.extend(look_up(OffsetSpec::Time(time)).await?);
                Ok(positions)
            }
            // Out of range, librdkafka would go back to the start and replay the whole partition.
            SeekTo::Offset(offset) => {
                let (starts, ends) =
                    (look_up(OffsetSpec::Earliest).await?, look_up(OffsetSpec::Latest).await?);
                let checked = ends.into_iter().zip(starts.values()).map(|((name, end), start)| {
                    if (start.offset..=end.offset).contains(&offset) {
                        return Ok((name, Position { offset, ..end }));
                    }
                    let (start, end) = (start.offset, end.offset);
                    Err(self.control_error(format!("{name} has offsets {start} to {end}, and not {offset}")))
                });
                checked.collect()
            }
        }
    }

    pub(crate) async fn skip(&self, partition: TopicPartition, offset: i64) -> Result<(), Error> {
        for member in self.running().iter().flat_map(|run| &run.members) {
            let (skipped, answer) = oneshot::channel();
            member.send(MemberEvent::Skip { partition: partition.clone(), offset, skipped });
            if answer.await.unwrap_or_default() {
                return Ok(());
            }
        }
        Err(self.control_error(format!("it has no unsettled record at offset {offset} of {partition}")))
    }

    pub(crate) fn health(&self) -> ListenerHealth {
        let run = self.run.lock().clone();
        let state = match &run {
            Some(run) if run.dispatcher.has_failed() => ListenerState::Failed,
            Some(run) if run.dispatcher.stop_deadline().is_none() => {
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

    pub(super) fn running(&self) -> Option<Run> {
        self.run.lock().clone().filter(|run| run.dispatcher.stop_deadline().is_none())
    }

    /// Whether the current task is one of this listener's handlers or hooks.
    fn is_the_caller(&self) -> bool {
        self.run.lock().as_ref().is_some_and(|run| caller::is_within(&run.dispatcher))
    }

    fn run_unless_caller(&self) -> Option<Run> {
        self.run.lock().clone().filter(|run| !caller::is_within(&run.dispatcher))
    }

    fn control_error(&self, reason: String) -> Error {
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
            let _ = member.status.phase.subscribe().wait_for(|now| *now >= phase).await;
        }
    }
}
