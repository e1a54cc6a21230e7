//! The scheduler of one running listener, and the pool of workers that take its jobs.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::assigned_partition::{AssignedPartition, PartitionFactory};
use super::context::{Context, ListenerFailure};
use crate::handler::Failure;
use crate::health::ProblemKind;
use crate::policy::retry::after;
use crate::policy::schedule::{AssignmentId, Job, JobOutcome, Scheduler};
use crate::policy::work::HandledAs;

pub(crate) struct Dispatcher {
    pub(crate) context: Arc<Context>,
    /// Set once, by the app, by the user, or by the listener itself when it fails.
    stop_deadline: OnceLock<Instant>,
    has_failed: AtomicBool,
    spawners: Spawners,
    state: Mutex<DispatchState>,
    /// Idle workers wait here. Closing it ends them.
    work_to_do: Semaphore,
    timer_moved: Notify,
    /// Counts pauses, stops and rewinds. When it changes, each worker returns the rest of its job to the scheduler.
    interruptions: AtomicU64,
    succeeded: Arc<AtomicBool>,
}

/// The functions that spawn a worker and a recovery task. They are passed in because both depend on the dispatcher.
pub(super) struct Spawners {
    pub(super) worker: fn(&Arc<Dispatcher>),
    pub(super) recovery: fn(&Arc<Dispatcher>, Task),
}

struct DispatchState {
    scheduler: Scheduler<Failure>,
    assigned_partitions: BTreeMap<AssignmentId, Arc<AssignedPartition>>,
    /// The partitions that have been stopped and still have running jobs.
    draining: Vec<Arc<AssignedPartition>>,
    /// They are woken when the listener stops.
    poll_threads: Vec<Waker>,
    workers: usize,
    idle_workers: usize,
    /// A worker has been woken or spawned, and has not asked for a job yet. When it asks, it wakes another if needed.
    worker_is_waking: bool,
    in_outage: bool,
}

/// A job, as a worker gets it.
pub(crate) struct Task {
    pub(crate) job: Job<Failure>,
    pub(crate) assigned: Arc<AssignedPartition>,
    pub(crate) taken_at: Instant,
    interruptions: u64,
}

impl Dispatcher {
    pub(super) fn start(context: Arc<Context>, spawners: Spawners) -> Arc<Self> {
        let mut scheduler = Scheduler::new(context.rules(), fastrand::u64(..));
        scheduler.set_paused(context.is_paused());
        let dispatcher = Arc::new(Self {
            context,
            spawners,
            stop_deadline: OnceLock::new(),
            has_failed: AtomicBool::new(false),
            state: Mutex::new(DispatchState {
                scheduler,
                assigned_partitions: BTreeMap::new(),
                draining: Vec::new(),
                poll_threads: Vec::new(),
                workers: 0,
                idle_workers: 0,
                worker_is_waking: false,
                in_outage: false,
            }),
            work_to_do: Semaphore::new(0),
            timer_moved: Notify::new(),
            interruptions: AtomicU64::new(0),
            succeeded: Arc::default(),
        });
        dispatcher.context.runtime.spawn(Arc::clone(&dispatcher).keep_time());
        dispatcher
    }

    /// Runs `change` on the scheduler, then wakes a worker or the timer if that is now needed.
    pub(crate) fn schedule<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Scheduler<Failure>, Instant) -> R,
    ) -> R {
        self.update(|state, now| change(&mut state.scheduler, now))
    }

    /// Once the listener stops: until when handlers may run.
    pub(crate) fn stop_deadline(&self) -> Option<Instant> {
        self.stop_deadline.get().copied()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub(crate) fn add_member(self: &Arc<Self>, poll_thread: Waker) -> PartitionFactory {
        self.state.lock().poll_threads.push(poll_thread.clone());
        PartitionFactory {
            dispatcher: Arc::downgrade(self),
            poll_thread,
            succeeded: Arc::clone(&self.succeeded),
        }
    }

    pub(crate) fn open(self: &Arc<Self>, assigned: Arc<AssignedPartition>) {
        self.update(|state, _| {
            state.scheduler.open(assigned.id, assigned.hops);
            if self.stop_deadline().is_some() {
                state.scheduler.stop(assigned.id);
            }
            state.assigned_partitions.insert(assigned.id, assigned);
        });
    }

    /// No handler call starts on these partitions after this returns. Each is marked as drained when its last job ends.
    pub(crate) fn stop_dispatch(self: &Arc<Self>, ids: &[AssignmentId]) {
        self.interrupt(|state| {
            ids.iter().for_each(|id| state.scheduler.stop(*id));
            state.draining.extend(ids.iter().filter_map(|id| state.assigned_partitions.get(id)).cloned());
        });
    }

    /// The failed attempts of an unsettled record, and why the last one failed or what the record waits for.
    pub(crate) fn failures_at(
        self: &Arc<Self>,
        assigned: &AssignedPartition,
        offset: i64,
    ) -> Option<(u32, String)> {
        match self.schedule(|scheduler, _| scheduler.failures_at(assigned.id, offset)) {
            Some((attempts, cause)) => Some((attempts, cause.to_string())),
            None => assigned
                .with_sends(|sends| sends.calls.find(offset))
                .map(|_| (0, "no broker has confirmed its sends yet".to_owned())),
        }
    }

    /// Frees what these partitions no longer need.
    pub(crate) fn tidy<'a>(
        self: &Arc<Self>,
        partitions: impl Iterator<Item = &'a AssignedPartition> + Clone,
    ) {
        self.schedule(|scheduler, _| partitions.clone().for_each(|assigned| scheduler.tidy(assigned.id)));
        partitions.for_each(|assigned| assigned.with_sends(|sends| sends.calls.trim()));
    }

    /// Has the records of a partition's failed sends come again, with the later records of their lanes.
    ///
    /// That is left to a task, because the caller is the producer's thread and may hold its locks.
    pub(super) fn rewind_soon(self: &Arc<Self>, id: AssignmentId) {
        let dispatcher = Arc::clone(self);
        self.context.runtime.spawn(async move { dispatcher.rewind(id) });
    }

    fn rewind(self: &Arc<Self>, id: AssignmentId) {
        let mut failed = Vec::new();
        self.update(|state, now| {
            let Some(assigned) = state.assigned_partitions.get(&id) else { return };
            // Workers are interrupted first, or one could start a record that no longer has any call to wait for.
            self.interruptions.fetch_add(1, SeqCst);
            let calls = assigned.with_sends(|sends| sends.calls.rewind());
            failed.extend(
                calls.iter().filter(|(handled, _)| matches!(handled.kind, HandledAs::Success)).filter_map(
                    |(handled, fault)| {
                        Some((handled.records[0].clone(), assigned.hops, handled.tries, fault.clone()?))
                    },
                ),
            );
            state.scheduler.rewind(id, calls, now);
        });
        failed
            .iter()
            .for_each(|(first, hops, tries, fault)| self.context.log_fault(first, *hops, *tries, fault));
    }

    pub(crate) fn close(self: &Arc<Self>, assigned: &AssignedPartition) {
        assigned.close();
        self.update(|state, _| {
            state.scheduler.close(assigned.id);
            state.assigned_partitions.remove(&assigned.id);
        });
    }

    /// Copies the listener's paused flag to the scheduler. The flag is read under the lock, so the latest value wins.
    pub(crate) fn follow_pause(self: &Arc<Self>) {
        self.interrupt(|state| state.scheduler.set_paused(self.context.is_paused()));
    }

    /// Stops all dispatch now, and has the poll threads drain until `deadline`, commit and leave.
    pub(crate) fn begin_stop(self: &Arc<Self>, deadline: Instant) {
        self.interrupt(|state| {
            state.assigned_partitions.keys().for_each(|id| state.scheduler.stop(*id));
            self.stop_deadline.get_or_init(|| deadline);
            state.poll_threads.iter().for_each(Waker::wake_by_ref);
        });
        self.work_to_do.close();
        self.timer_moved.notify_one();
    }

    /// Stops the listener because of a failure, and reports the failure to health and to the app.
    pub(crate) fn fail(self: &Arc<Self>, kind: ProblemKind, reason: String) {
        if !self.has_failed.swap(true, SeqCst) {
            // Reported first, so that whoever sees the listener end also sees why.
            self.context.problems.raise(kind, "", reason.clone());
            let Context { id, app, .. } = &*self.context;
            self.begin_stop(after(Instant::now(), app.config.drain_timeout()));
            let _ = app.failures.send(ListenerFailure { listener: id.clone(), kind, reason });
        }
    }

    /// Whether the worker that has `task` should give back what it has not started.
    #[inline]
    pub(crate) fn is_interrupted(&self, task: &Task) -> bool {
        self.interruptions.load(SeqCst) != task.interruptions
    }

    /// Finishes a worker's previous job, and waits for its next. `None` means that the listener has stopped.
    pub(crate) async fn next_job(
        self: &Arc<Self>,
        mut finished: Option<(Job<Failure>, JobOutcome<Failure>)>,
        reach: usize,
    ) -> Option<Task> {
        let mut was_woken = finished.is_none();
        loop {
            let task = self.update(|state, now| {
                if std::mem::take(&mut was_woken) {
                    state.worker_is_waking = false;
                }
                if let Some((job, outcome)) = finished.take() {
                    state.scheduler.finish(job, outcome, now);
                }
                let job = state.scheduler.take(reach, now);
                state.idle_workers += usize::from(job.is_none());
                job.map(|job| Task {
                    assigned: Arc::clone(&state.assigned_partitions[&job.assigned]),
                    job,
                    taken_at: now,
                    interruptions: self.interruptions.load(SeqCst),
                })
            });
            match task {
                // A slow dead-letter topic must not use up the handler's concurrency.
                Some(task) if task.job.recovery().is_some() => (self.spawners.recovery)(self, task),
                Some(task) => return Some(task),
                None => {
                    self.work_to_do.acquire().await.ok()?.forget();
                    was_woken = true;
                }
            }
        }
    }

    fn interrupt(self: &Arc<Self>, change: impl FnOnce(&mut DispatchState)) {
        self.update(|state, _| {
            change(state);
            self.interruptions.fetch_add(1, SeqCst);
        });
    }

    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut DispatchState, Instant) -> R) -> R {
        let mut state = self.state.lock();
        if self.succeeded.swap(false, Relaxed) {
            state.scheduler.note_success();
        }
        let due = state.scheduler.next_due();
        let result = change(&mut state, Instant::now());
        let DispatchState { draining, scheduler, .. } = &mut *state;
        draining.extract_if(.., |it| !scheduler.has_jobs_out(it.id)).for_each(|it| it.mark_drained());
        if state.scheduler.next_due() != due {
            self.timer_moved.notify_one();
        }
        if state.in_outage != state.scheduler.in_outage() {
            state.in_outage = !state.in_outage;
            self.context.report_outage(state.in_outage);
        }

        if !state.worker_is_waking && state.scheduler.may_have_job() {
            if state.idle_workers > 0 {
                state.idle_workers -= 1;
                state.worker_is_waking = true;
                drop(state);
                self.work_to_do.add_permits(1);
            } else if state.workers < self.context.concurrency() {
                state.workers += 1;
                state.worker_is_waking = true;
                drop(state);
                (self.spawners.worker)(self);
            }
        }
        result
    }

    /// Wakes retries and waiting batches when they are due.
    async fn keep_time(self: Arc<Self>) {
        while self.stop_deadline().is_none() {
            let wait = self.schedule(|scheduler, now| {
                scheduler.tick(now);
                scheduler.next_due().map(|due| due.saturating_duration_since(now))
            });
            match wait {
                Some(wait) => drop(tokio::time::timeout(wait, self.timer_moved.notified()).await),
                None => self.timer_moved.notified().await,
            }
        }
    }
}
