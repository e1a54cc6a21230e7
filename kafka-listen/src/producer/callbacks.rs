//! The thread that runs the user's callbacks, so that a slow or waiting one holds up no future.

use parking_lot::{Condvar, Mutex};

use super::in_flight::Place;
use super::pending::{Callback, Outcome};
use super::pipeline::Pipeline;

/// How many callbacks run between two updates of the count of sends in flight.
const RELEASE_EVERY: usize = 1024;

pub(super) struct Job {
    pub(super) callback: Callback,
    pub(super) outcome: Outcome,
    pub(super) place: Place,
}

#[derive(Default)]
pub(super) struct Callbacks {
    backlog: Mutex<Backlog>,
    has_news: Condvar,
}

#[derive(Default)]
struct Backlog {
    jobs: Vec<Job>,
    ended: bool,
}

impl Callbacks {
    /// Adds jobs with none between them. A callback that is added meanwhile, to a later send, comes after them.
    pub(super) fn extend<R>(&self, add: impl FnOnce(&mut Vec<Job>) -> R) -> R {
        let mut backlog = self.backlog.lock();
        let result = add(&mut backlog.jobs);
        if !backlog.jobs.is_empty() {
            drop(backlog);
            self.has_news.notify_one();
        }
        result
    }

    /// Adds a job, or hands it back if the thread has been told to end.
    pub(super) fn push(&self, job: Job) -> Option<Job> {
        let mut backlog = self.backlog.lock();
        if backlog.ended {
            return Some(job);
        }
        backlog.jobs.push(job);
        self.has_news.notify_one();
        None
    }

    /// Has the thread end once it has run what is there.
    pub(super) fn end(&self) {
        self.backlog.lock().ended = true;
        self.has_news.notify_one();
    }

    /// Swaps the waiting jobs into `jobs`, which is empty. Returns false when there will be no more.
    fn take(&self, jobs: &mut Vec<Job>) -> bool {
        let mut backlog = self.backlog.lock();
        self.has_news.wait_while(&mut backlog, |backlog| backlog.jobs.is_empty() && !backlog.ended);
        std::mem::swap(&mut backlog.jobs, jobs);
        !jobs.is_empty()
    }
}

pub(super) fn run(pipeline: &Pipeline) {
    let (mut jobs, mut places) = (Vec::new(), Vec::new());
    while pipeline.callbacks.take(&mut jobs) {
        let mut left = jobs.len();
        for Job { callback, outcome, place } in jobs.drain(..) {
            callback.run(outcome);
            places.push(place);
            left -= 1;
            if left % RELEASE_EVERY == 0 {
                pipeline.release(&places);
                places.clear();
            }
        }
    }
}
