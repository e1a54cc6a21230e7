//! Tells whether a control was called by the listener's own handler or hook, which the control must not wait for.

use std::sync::Arc;

use super::Dispatcher;

tokio::task_local! {
    static RUNNING_FOR: Arc<Dispatcher>;
}

/// Marks `work` as one that this run of a listener waits for before it stops or seeks.
pub(crate) fn within<F: Future>(
    dispatcher: &Arc<Dispatcher>,
    work: F,
) -> impl Future<Output = F::Output> + use<F> {
    RUNNING_FOR.scope(Arc::clone(dispatcher), work)
}

pub(crate) fn is_within(dispatcher: &Arc<Dispatcher>) -> bool {
    RUNNING_FOR.try_with(|ours| Arc::ptr_eq(ours, dispatcher)).unwrap_or(false)
}
