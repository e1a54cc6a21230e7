//! Transactional producers. Each has one transaction at a time, so each is lent to one borrower at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::pipeline::{Factory, Pipeline, PipelineOwner};
use crate::client::producer::{ErrorClass, TransactionControl, TxnCause, TxnError, TxnOffset};
use crate::client::thread::on_thread;
use crate::client::unique_number;
use crate::config::ProducerSettings;
use crate::error::{Error, TransactionError};

/// How long one blocking call lasts. Between two calls, a close is noticed.
const STEP: Duration = Duration::from_secs(1);

/// A cluster's first transaction waits for `__transaction_state` to be created.
const INIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A broker confirms a commit before it has written the markers, and refuses that transactional id until it has. The
/// producer then backs off, so transactions that follow each other this closely alternate between two producers.
const MARKER_TIME: Duration = Duration::from_millis(1);

/// A transaction that lasts longer gains too little from a second producer to wait while one connects.
const SHORT_TRANSACTION: Duration = Duration::from_millis(50);

/// How long the group coordinator has to take an offset. Readers of the transaction's output wait as long.
const OFFSET_TIMEOUT: Duration = Duration::from_secs(5);

const CLOSED: &str = "the template is closed";

tokio::task_local! {
    static EXTRA_PERMIT: Arc<Semaphore>;
}

/// Runs the work of an open transaction. A nested transaction gets one extra permit, so a full pool cannot deadlock.
pub(crate) fn enclosing<F: Future>(work: F) -> impl Future<Output = F::Output> {
    EXTRA_PERMIT.scope(Arc::new(Semaphore::new(1)), work)
}

pub(super) struct TransactionPool {
    factory: Factory,
    settings: ProducerSettings,
    /// No other pool has this prefix, in any process, so producers never fence each other by accident.
    id_prefix: String,
    next_id: AtomicU64,
    permits: Arc<Semaphore>,
    state: Mutex<PoolState>,
    returned: Condvar,
}

#[derive(Default)]
struct PoolState {
    idle: VecDeque<Arc<PipelineOwner>>,
    /// When the last transaction ended, if it was a short one.
    short_one_ended_at: Option<Instant>,
    all: Vec<Weak<Pipeline>>,
    lent: usize,
    /// The last offset got no answer in time. The next one gets longer, in case the cluster is only slow.
    was_unanswered: bool,
}

/// A producer with an open transaction. It returns to the pool only if the transaction ends cleanly.
pub(super) struct ProducerLease {
    pub(super) owner: Arc<PipelineOwner>,
    pool: Arc<TransactionPool>,
    is_reusable: bool,
    lent_at: Instant,
    permit: Arc<OwnedSemaphorePermit>,
}

impl TransactionPool {
    pub(super) fn new(factory: Factory, settings: ProducerSettings) -> Self {
        let id_prefix = format!("{}-{:016x}", settings.transaction_id_prefix, unique_number());
        let permits = Arc::new(Semaphore::new(usize::from(settings.max_transactions.get())));
        let (next_id, state, returned) = Default::default();
        Self { factory, settings, id_prefix, next_id, permits, state, returned }
    }

    /// Begins a transaction, and passes it to `keep`. That happens even if this future has been dropped.
    pub(super) async fn lend<T: Send + 'static>(
        self: &Arc<Self>,
        keep: impl FnOnce(ProducerLease) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let extra = async { EXTRA_PERMIT.try_with(Arc::clone).ok()?.acquire_owned().await.ok() };
        let permit = tokio::select! {
            biased;
            permit = Arc::clone(&self.permits).acquire_owned() => permit.map_err(|_| closed())?,
            Some(permit) = extra => permit,
        };
        let (pool, runtime, permit) = (Arc::clone(self), Handle::try_current().ok(), Arc::new(permit));
        on_thread(move |_| {
            // A producer that has failed while it was idle is discarded here.
            while let Some(owner) = pool.take_idle() {
                let lease = pool.lease(owner, &permit)?;
                if lease.begin().is_ok() {
                    return Ok(keep(lease));
                }
            }
            let id = format!("{}-{}", pool.id_prefix, pool.next_id.fetch_add(1, Relaxed));
            let lease = pool.connect(&id, runtime, &permit)?;
            lease.begin().map_err(|error| cannot_begin(&id, error))?;
            Ok(keep(lease))
        })
        .await
    }

    /// Makes a producer. The broker aborts whatever an earlier one with this id has left open.
    fn connect(
        self: &Arc<Self>,
        id: &str,
        runtime: Option<Handle>,
        permit: &Arc<OwnedSemaphorePermit>,
    ) -> Result<ProducerLease, Error> {
        let owner = PipelineOwner::new(Arc::clone(&self.factory), self.settings.transactional(id)?, runtime);
        owner.0.connect()?;
        self.state.lock().all.push(Arc::downgrade(&owner.0));
        let lease = self.lease(Arc::new(owner), permit)?;
        let initialised = lease.retry(INIT_TIMEOUT, |producer| producer.init_transactions(STEP));
        initialised.map_err(|error| cannot_begin(id, error))?;
        Ok(lease)
    }

    /// Lends no more, gives open transactions until `deadline` to end, and closes every producer.
    pub(super) async fn close_by(self: &Arc<Self>, deadline: Instant) {
        self.permits.close();
        if self.state.lock().lent > 0 {
            let pool = Arc::clone(self);
            let returned = on_thread(move |_| {
                Ok(pool.returned.wait_while_until(&mut pool.state.lock(), |state| state.lent > 0, deadline))
            });
            drop(returned.await);
        }
        let all = std::mem::take(&mut self.state.lock().all);
        all.iter().filter_map(Weak::upgrade).for_each(|pipeline| pipeline.begin_close(Instant::now()));
    }

    /// The producer that has been idle longest. `None` if a new one is needed, or would be quicker from now on.
    fn take_idle(&self) -> Option<Arc<PipelineOwner>> {
        let mut state = self.state.lock();
        let may_add = state.all.len() < usize::from(self.settings.max_transactions.get());
        let follows_closely = state.short_one_ended_at.is_some_and(|at| at.elapsed() < MARKER_TIME);
        if state.idle.len() == 1 && follows_closely && may_add { None } else { state.idle.pop_front() }
    }

    fn lease(
        self: &Arc<Self>,
        owner: Arc<PipelineOwner>,
        permit: &Arc<OwnedSemaphorePermit>,
    ) -> Result<ProducerLease, Error> {
        let mut state = self.state.lock();
        if self.permits.is_closed() {
            return Err(closed());
        }
        state.lent += 1;
        let (pool, permit) = (Arc::clone(self), Arc::clone(permit));
        Ok(ProducerLease { owner, pool, is_reusable: false, lent_at: Instant::now(), permit })
    }
}

/// Every call blocks. They give up after `transaction.timeout.ms`, when the broker has ended the transaction anyway.
impl ProducerLease {
    fn begin(&self) -> Result<(), TxnError> {
        self.producer()?.begin_transaction()
    }

    pub(super) fn commit(self) -> Result<(), TransactionError> {
        let timeout = self.pool.settings.transaction_timeout;
        let Err(error) = self.retry(timeout, |producer| producer.commit_transaction(STEP)) else {
            self.give_back();
            return Ok(());
        };
        if error.class != ErrorClass::Abortable && error.cause == TxnCause::Other {
            return Err(TransactionError::InDoubt(error.reason));
        }
        Err(self.fail(error))
    }

    /// Ends a transaction that `error` has kept from committing.
    pub(super) fn fail(self, error: TxnError) -> TransactionError {
        if error.class == ErrorClass::Abortable {
            self.abort();
        }
        uncommitted(error)
    }

    pub(super) fn abort(self) {
        match self.retry(self.pool.settings.transaction_timeout, |producer| producer.abort_transaction(STEP))
        {
            Ok(()) => self.give_back(),
            Err(error) => log_not_aborted(&error.reason),
        }
    }

    pub(super) fn send_offset(&self, offset: TxnOffset) -> Result<(), TxnError> {
        let longest = self.pool.settings.transaction_timeout / 2;
        let timeout =
            if self.pool.state.lock().was_unanswered { longest } else { longest.min(OFFSET_TIMEOUT) };
        let result = self.producer()?.send_offset(offset, timeout);
        let is_unanswered = matches!(result, Err(TxnError { cause: TxnCause::Unanswered, .. }));
        self.pool.state.lock().was_unanswered = is_unanswered;
        if is_unanswered {
            // The idle producers have the same view of the cluster, so each of them would hang too.
            let stale = std::mem::take(&mut self.pool.state.lock().idle);
            drop(stale);
            // A new producer with the same id aborts the transaction. That cannot wait for the next transaction: if
            // the offset gets through after all, the group's offsets cannot be read, and so no transaction begins.
            let id = self.owner.0.settings.properties.get("transactional.id").unwrap_or_default();
            if let Err(error) = self.pool.connect(id, None, &self.permit) {
                log_not_aborted(&error.to_string());
            }
        }
        result
    }

    /// Repeats a call while its error is retriable, until `timeout` has passed or the producer is closed.
    fn retry(
        &self,
        timeout: Duration,
        call: impl Fn(Arc<dyn TransactionControl>) -> Result<(), TxnError>,
    ) -> Result<(), TxnError> {
        let started = Instant::now();
        loop {
            match call(self.producer()?) {
                Err(TxnError { class: ErrorClass::Retriable, .. }) if started.elapsed() < timeout => {
                    std::thread::sleep(STEP / 100)
                }
                result => return result,
            }
        }
    }

    fn producer(&self) -> Result<Arc<dyn TransactionControl>, TxnError> {
        self.owner.0.transactions_while_open().ok_or_else(|| TxnError::fatal(TxnCause::Other, CLOSED))
    }

    fn give_back(mut self) {
        self.is_reusable = self.producer().is_ok_and(|producer| producer.is_reusable());
    }
}

impl Drop for ProducerLease {
    fn drop(&mut self) {
        if !self.is_reusable {
            self.owner.0.begin_close(Instant::now());
        }
        let mut state = self.pool.state.lock();
        state.idle.extend(self.is_reusable.then(|| Arc::clone(&self.owner)));
        state.short_one_ended_at = Some(Instant::now()).filter(|now| *now - self.lent_at < SHORT_TRANSACTION);
        state.all.retain(|pipeline| pipeline.strong_count() > 0);
        state.lent -= 1;
        self.pool.returned.notify_all();
    }
}

fn log_not_aborted(reason: &str) {
    tracing::warn!(reason, "cannot abort a transaction; the broker will when it times out");
}

fn closed() -> Error {
    TransactionError::Aborted(CLOSED.to_owned()).into()
}

fn cannot_begin(id: &str, error: TxnError) -> TransactionError {
    uncommitted(TxnError { reason: format!("`{id}` cannot begin: {}", error.reason), ..error })
}

/// The error for a transaction that is known not to have been committed.
fn uncommitted(TxnError { cause, reason, .. }: TxnError) -> TransactionError {
    match cause {
        TxnCause::Refused => TransactionError::Refused(reason),
        TxnCause::Fenced => TransactionError::Aborted(format!(
            "it was open for longer than `transaction.timeout.ms`: {reason}"
        )),
        TxnCause::Unanswered | TxnCause::Other => TransactionError::Aborted(reason),
    }
}
