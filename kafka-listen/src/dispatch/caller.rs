//! Tells whether `stop`, `seek` or the like was called from the listener's own handler or hook, where waiting would deadlock.

use std::sync::Arc;

use super::Dispatcher;

tokio::task_local! {
    static RUNNING_FOR: Arc<Dispatcher>;
}

/// Runs `work` as a handler or hook of this dispatcher, so that [`is_within`] is true inside it.
pub(crate) fn within<F: Future>(
    dispatcher: &Arc<Dispatcher>,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    RUNNING_FOR.scope(Arc::clone(dispatcher), work)
}

pub(crate) fn is_within(dispatcher: &Arc<Dispatcher>) -> bool {
    RUNNING_FOR.try_with(|ours| Arc::ptr_eq(ours, dispatcher)).unwrap_or(false)
}
