//! The cluster's own runtime, which can be used and dropped from inside any other.

use std::num::NonZero;
use std::sync::mpsc;
use std::thread;

use tokio::runtime::{self, Handle, Runtime};

use crate::error::{Error, Result};

pub(super) struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    pub fn start(brokers: usize) -> Result<Threads> {
        // Use few threads: passing a batch between threads costs more than writing it, and the clients need
        // cores too.
        let workers = (thread::available_parallelism().map_or(1, NonZero::get) / 2).clamp(1, brokers + 1);
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(workers).thread_name("broker-sim").enable_all().build();
        let runtime = runtime.map_err(Error::Threads)?;
        Ok(Threads { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Unlike tokio's `block_on`, this may be called from an async context.
    pub fn block_on<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> T {
        let (finish, finished) = mpsc::channel();
        self.handle.spawn(async move { drop(finish.send(future.await)) });
        finished.recv().expect("a task of the cluster has panicked")
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // tokio panics if a runtime is dropped inside another runtime, so drop it on a new thread.
        let runtime = self.runtime.take();
        let _ = thread::spawn(move || drop(runtime)).join();
    }
}
