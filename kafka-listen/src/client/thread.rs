//! Keeps blocking calls off the async runtime.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::Thread;

use tokio::sync::oneshot;

use crate::error::Error;

/// Runs `work` on a thread of its own. Unlike `spawn_blocking` it needs no runtime, and never delays one's shutdown.
///
/// `work` can ask its argument whether the answer is still wanted.
pub(crate) async fn on_thread<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (reply, answer) = oneshot::channel();
    spawn("kafka-request", move || {
        let is_wanted = || !reply.is_closed();
        let result = work(&is_wanted);
        drop(reply.send(result));
    })?;
    answer.await.expect("the thread answers unless it panics")
}

/// Starts a thread that nobody joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).map_err(Error::Thread)
}

/// A waker for a thread that waits in `park`.
pub(crate) fn unparker(thread: Thread) -> Waker {
    struct Unparker(Thread);
    impl Wake for Unparker {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }

        fn wake_by_ref(self: &Arc<Self>) {
            self.0.unpark();
        }
    }
    Waker::from(Arc::new(Unparker(thread)))
}
