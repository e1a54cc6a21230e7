//! The tasks of one broker, which all end with it.

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

pub(super) struct Tasks {
    runtime: Handle,
    /// `None` once the broker has ended.
    running: Mutex<Option<JoinSet<()>>>,
}

impl Tasks {
    pub fn new(runtime: Handle) -> Self {
        Tasks { runtime, running: Mutex::new(Some(JoinSet::new())) }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.add(|running| drop(running.spawn_on(task, &self.runtime)));
    }

    /// Runs blocking work, which would otherwise hold up the other tasks.
    pub fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        self.add(|running| drop(running.spawn_blocking_on(work, &self.runtime)));
    }

    pub fn have_ended(&self) -> bool {
        self.running.lock().is_none()
    }

    /// Returns once every task has been dropped, and all blocking work has finished.
    pub async fn end(&self) {
        let running = self.running.lock().take();
        running.unwrap_or_default().shutdown().await;
    }

    fn add(&self, spawn: impl FnOnce(&mut JoinSet<()>)) {
        if let Some(running) = &mut *self.running.lock() {
            while running.try_join_next().is_some() {}
            spawn(running);
        }
    }
}
