//! Lets the listeners of an app share one request, so that the load on the cluster does not grow with their number.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::client::admin::{AdminError, AdminResult};
use crate::client::thread::spawn;

/// Keeps one request in flight at a time. Callers that arrive meanwhile share the next request, so no caller gets an
/// answer that was requested before its call.
pub(super) struct Batcher<Key, Answer>(Arc<Mutex<NextRequest<Key, Answer>>>);

struct NextRequest<Key, Answer> {
    keys: BTreeSet<Key>,
    waiters: Vec<oneshot::Sender<AdminResult<Arc<Answer>>>>,
    has_thread: bool,
}

impl<Key, Answer> Default for Batcher<Key, Answer> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(NextRequest {
            keys: BTreeSet::new(),
            waiters: Vec::new(),
            has_thread: false,
        })))
    }
}

impl<Key: Ord + Send + 'static, Answer: Send + Sync + 'static> Batcher<Key, Answer> {
    /// Returns the answer to a request about `keys` and perhaps others. Every caller must pass the same `request`.
    pub(super) async fn ask(
        &self,
        keys: impl IntoIterator<Item = Key>,
        request: impl Fn(&[Key]) -> AdminResult<Answer> + Send + 'static,
    ) -> AdminResult<Arc<Answer>> {
        let (reply, answer) = oneshot::channel();
        {
            let mut next = self.0.lock();
            if !next.has_thread {
                let batcher = Self(Arc::clone(&self.0));
                spawn("kafka-metadata", move || batcher.serve(request))
                    .map_err(|error| AdminError::retriable(error.to_string()))?;
                next.has_thread = true;
            }
            next.keys.extend(keys);
            next.waiters.push(reply);
        }
        answer.await.expect("the thread answers unless it panics")
    }

    fn serve(&self, request: impl Fn(&[Key]) -> AdminResult<Answer>) {
        loop {
            let mut next = self.0.lock();
            let keys = Vec::from_iter(std::mem::take(&mut next.keys));
            let waiters = std::mem::take(&mut next.waiters);
            if waiters.iter().all(oneshot::Sender::is_closed) {
                next.has_thread = false;
                return;
            }
            drop(next);
            let answer = request(&keys).map(Arc::new);
            waiters.into_iter().for_each(|waiter| drop(waiter.send(answer.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::mpsc;
    use std::task::{Context, Waker};
    use std::time::Duration;

    use super::*;

    #[test]
    fn questions_that_come_during_a_request_share_the_next() {
        const DEADLINE: Duration = Duration::from_secs(60);
        let batcher = Batcher::default();
        let (asked, requests) = mpsc::channel();
        let ask = |key: u8| {
            let asked = asked.clone();
            batcher.ask([key], move |keys| {
                let (finish, finished) = mpsc::channel::<()>();
                asked.send(finish).unwrap();
                let _ = finished.recv_timeout(DEADLINE);
                Ok(keys.to_vec())
            })
        };
        let context = &mut Context::from_waker(Waker::noop());
        let (mut first, mut second, mut third) = (pin!(ask(1)), pin!(ask(2)), pin!(ask(3)));
        assert!(first.as_mut().poll(context).is_pending());
        let first_request = requests.recv_timeout(DEADLINE).unwrap();
        assert!(second.as_mut().poll(context).is_pending() && third.as_mut().poll(context).is_pending());

        drop(first_request);
        drop(requests.recv_timeout(DEADLINE).unwrap());
        let answers = [first, second, third].map(|answer| pollster::block_on(answer).unwrap().to_vec());
        assert_eq!(answers, [vec![1], vec![2, 3], vec![2, 3]]);
    }
}
