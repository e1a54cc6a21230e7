//! Lets a transaction begin inside another's work, even when those around it have every turn of their pool.

use std::future::pending;
use std::sync::Arc;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

tokio::task_local! {
    /// The one turn that the innermost open transaction has to offer.
    static SPARE_TURN: Arc<Semaphore>;
}

/// Runs the work of an open transaction.
pub(crate) fn enclosing<F: Future>(work: F) -> impl Future<Output = F::Output> {
    SPARE_TURN.scope(Arc::new(Semaphore::new(1)), work)
}

/// Waits for one of `turns`, or for the spare one of an enclosing transaction. Fails if `turns` is closed.
pub(super) async fn take_turn(turns: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, AcquireError> {
    let spare = async {
        let Ok(spare) = SPARE_TURN.try_with(Arc::clone) else { return pending().await };
        spare.acquire_owned().await
    };
    tokio::select! {
        biased;
        turn = Arc::clone(turns).acquire_owned() => turn,
        turn = spare => turn,
    }
}
