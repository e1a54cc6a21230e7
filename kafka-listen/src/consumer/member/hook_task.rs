//! Async work that a poll thread starts on the runtime, and waits for without blocking.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::{Member, WAIT_STEP};
use crate::dispatch::caller;
use crate::dispatch::panic::catch_async;
use crate::listener::PartitionHook;
use crate::record::TopicPartition;

pub(super) struct HookTask(Arc<AtomicBool>);

impl HookTask {
    pub(super) fn is_finished(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// Marks a task as finished however it ends, even if the runtime drops it unrun.
struct Finish(Arc<AtomicBool>, Thread);

impl Drop for Finish {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        self.1.unpark();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Member {
    /// Tells a hook of the user's about those of `names` that are not retry topics, if there are any.
    pub(super) fn run_hook(&self, hook: Option<&PartitionHook>, names: &[TopicPartition]) -> HookTask {
        let sources: Vec<_> =
            names.iter().filter(|name| self.context.settings.is_source(&name.topic)).cloned().collect();
        let Some(hook) = hook.filter(|_| !sources.is_empty()).cloned() else {
            return HookTask(Arc::new(true.into()));
        };
        let listener = self.context.id.clone();
        self.start_task(caller::within(&self.dispatcher, async move {
            if let Err(panic) = catch_async(async { hook(sources).await }).await {
                tracing::error!(listener, error = ?panic.to_string(), "a rebalance hook failed");
            }
        }))
    }

    /// Waits for sends that handlers made through the app's template, which no record waits for.
    pub(super) fn flush_sends(&self) -> HookTask {
        let template = self.context.template.clone();
        self.start_task(async move { template.flush().await })
    }

    /// Serves librdkafka until the cluster has answered. `None` if the member has to leave first.
    ///
    /// The request is polled here, since handlers may keep the runtime busy.
    pub(super) fn wait_for<T>(&mut self, request: impl Future<Output = T>) -> Option<T> {
        let (mut request, waker) = (pin!(request), Waker::from(Arc::new(Unpark(thread::current()))));
        while !self.is_leaving() {
            if let Poll::Ready(answer) = request.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(answer);
            }
            let wake_at = self.turn();
            thread::park_timeout(wake_at.saturating_duration_since(Instant::now()).min(WAIT_STEP));
        }
        None
    }

    fn start_task(&self, work: impl Future + Send + 'static) -> HookTask {
        let finished = Arc::new(AtomicBool::new(false));
        let finish = Finish(Arc::clone(&finished), thread::current());
        self.context.runtime.spawn(async move {
            work.await;
            drop(finish);
        });
        HookTask(finished)
    }
}
