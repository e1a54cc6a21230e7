//! Transactional producers. Each has one transaction at a time, so each is lent to one borrower at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::nesting::take_turn;
use super::pipeline::{Owner, Pipeline};
use crate::client::rdkafka::producer::transaction::{ErrorClass, Transactions, TxnError, Verdict};
use crate::client::thread::{on_thread, spawn};
use crate::client::unique_number;
use crate::config::ProducerSettings;
use crate::error::{Error, TransactionError};

/// How long one blocking call lasts, before we look whether to go on with it.
const STEP: Duration = Duration::from_secs(1);

/// A cluster's first transaction waits for `__transaction_state` to be created.
const INIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A broker confirms a commit before it has written the markers, and refuses that id until it has. librdkafka then
/// waits 20 ms, so transactions that follow each other this closely take turns on two producers.
const WINDING_UP: Duration = Duration::from_millis(1);

/// How long a call that may hang is waited for. Readers of the transaction's output wait as long.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct TransactionPool {
    settings: ProducerSettings,
    /// No other pool has it, in this process or another, so no producer is ever fenced by a twin.
    stem: String,
    made: AtomicU64,
    turns: Arc<Semaphore>,
    stock: Mutex<Stock>,
    returned: Condvar,
}

#[derive(Default)]
struct Stock {
    /// With the time at which each came back.
    idle: VecDeque<(Arc<Owner>, Instant)>,
    all: Vec<Weak<Pipeline>>,
    lent: usize,
    /// The last call that may hang was given up on. The next gets longer, in case the cluster is only slow.
    gave_up: bool,
}

/// A producer with an open transaction. Dropped without [`give_back`](Self::give_back), it is discarded.
pub(super) struct Loan {
    pub(super) owner: Arc<Owner>,
    pool: Arc<TransactionPool>,
    is_sound: bool,
    turn: Arc<OwnedSemaphorePermit>,
}

impl TransactionPool {
    pub(super) fn new(settings: ProducerSettings) -> Self {
        let stem = format!("{}-{:016x}", settings.transaction_id_prefix, unique_number());
        let turns = Arc::new(Semaphore::new(usize::from(settings.max_transactions.get())));
        Self {
            settings,
            stem,
            made: AtomicU64::new(0),
            turns,
            stock: Mutex::default(),
            returned: Condvar::new(),
        }
    }

    /// Begins a transaction, and makes its owner with `keep`. That happens even if this future has been dropped.
    pub(super) async fn lend<T: Send + 'static>(
        self: &Arc<Self>,
        keep: impl FnOnce(Loan) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let turn = take_turn(&self.turns).await.map_err(|_| closed())?;
        let (pool, runtime, turn) = (Arc::clone(self), Handle::try_current().ok(), Arc::new(turn));
        on_thread(move |_| {
            // One that has failed while it lay idle is found out here.
            while let Some(owner) = pool.take_idle() {
                let loan = pool.book(owner, &turn)?;
                if loan.call(Duration::ZERO, |calls, _| calls.begin()).is_ok() {
                    return Ok(keep(loan));
                }
            }
            let id = format!("{}-{}", pool.stem, pool.made.fetch_add(1, Relaxed));
            let loan = pool.connect(&id, runtime, &turn)?;
            loan.call(Duration::ZERO, |calls, _| calls.begin())
                .map_err(|txn_error| cannot_begin(&id, txn_error))?;
            Ok(keep(loan))
        })
        .await
    }

    /// Makes a producer. The broker aborts whatever an earlier one with this id has left open.
    fn connect(
        self: &Arc<Self>,
        id: &str,
        runtime: Option<Handle>,
        turn: &Arc<OwnedSemaphorePermit>,
    ) -> Result<Loan, Error> {
        let owner = Arc::new(Owner::connect_here(self.settings.transactional(id)?, runtime)?);
        self.stock.lock().all.push(Arc::downgrade(&owner.0));
        let loan = self.book(owner, turn)?;
        loan.call(INIT_TIMEOUT, |calls, step| calls.init(step))
            .map_err(|txn_error| cannot_begin(id, txn_error))?;
        Ok(loan)
    }

    /// Lends no more, gives open transactions until `deadline` to end, and closes every producer.
    pub(super) async fn close_by(self: &Arc<Self>, deadline: Instant) {
        self.turns.close();
        if self.stock.lock().lent > 0 {
            let pool = Arc::clone(self);
            let wait = move |_: &dyn Fn() -> bool| {
                Ok(pool.returned.wait_while_until(&mut pool.stock.lock(), |stock| stock.lent > 0, deadline))
            };
            drop(on_thread(wait).await);
        }
        let all = std::mem::take(&mut self.stock.lock().all);
        all.iter().filter_map(Weak::upgrade).for_each(|pipeline| pipeline.begin_close(Instant::now()));
    }

    /// The producer that has been idle longest. `None` if a new one is needed, or would be quicker from now on.
    fn take_idle(&self) -> Option<Arc<Owner>> {
        let mut stock = self.stock.lock();
        let may_add = stock.all.len() < usize::from(self.settings.max_transactions.get());
        let needs_a_relief = stock.idle.len() == 1 && stock.idle[0].1.elapsed() < WINDING_UP && may_add;
        if needs_a_relief { None } else { stock.idle.pop_front().map(|(owner, _)| owner) }
    }

    fn book(self: &Arc<Self>, owner: Arc<Owner>, turn: &Arc<OwnedSemaphorePermit>) -> Result<Loan, Error> {
        let mut stock = self.stock.lock();
        if self.turns.is_closed() {
            return Err(closed());
        }
        stock.lent += 1;
        *owner.0.first_failure.lock() = None;
        Ok(Loan { owner, pool: Arc::clone(self), is_sound: false, turn: Arc::clone(turn) })
    }
}

impl Loan {
    /// Makes a call, and resumes it until it has an answer, `patience` has passed or the producer is closed.
    pub(super) fn call(
        &self,
        patience: Duration,
        call: impl Fn(&Transactions<'_>, Duration) -> Result<(), TxnError>,
    ) -> Result<(), TxnError> {
        let started = Instant::now();
        loop {
            let producer = self.owner.0.producer_while_open().ok_or_else(|| unusable(CLOSED))?;
            match call(&producer.transactions(), STEP) {
                Err(TxnError { class: ErrorClass::CallAgain, .. }) if started.elapsed() < patience => {
                    std::thread::sleep(STEP / 100)
                }
                result => return result,
            }
        }
    }

    /// Makes a call that may not return. After `patience` it is left to its thread, which keeps the producer until then.
    pub(super) fn call_or_abandon(
        &self,
        patience: Duration,
        call: impl FnOnce(&Transactions<'_>) -> Result<(), TxnError> + Send + 'static,
    ) -> Result<(), TxnError> {
        let producer = self.owner.0.producer_while_open().ok_or_else(|| unusable(CLOSED))?;
        let (answer, answered) = mpsc::channel();
        spawn("kafka-offsets", move || drop(answer.send(call(&producer.transactions()))))
            .map_err(unusable)?;
        let patience = if self.pool.stock.lock().gave_up { patience } else { patience.min(FIRST_PATIENCE) };
        let answer = answered.recv_timeout(patience);
        self.pool.stock.lock().gave_up = answer.is_err();
        answer.unwrap_or_else(|_| {
            // The idle producers have the same picture of the cluster, and each would hang in its turn.
            let stale = std::mem::take(&mut self.pool.stock.lock().idle);
            drop(stale);
            self.fence();
            Err(unusable(format!("the group's coordinator did not answer within {patience:?}")))
        })
    }

    /// Aborts the transaction without the help of its producer. That cannot wait for the next transaction: if the call
    /// that hung gets through after all, nobody can read the group's offsets, and so none begins.
    fn fence(&self) {
        let id = self.owner.0.settings.properties.get("transactional.id").unwrap_or_default();
        if let Err(error) = self.pool.connect(id, None, &self.turn) {
            tracing::warn!(%error, "cannot abort a transaction; the broker will when it times out");
        }
    }

    pub(super) fn give_back(mut self) {
        // librdkafka finds the gap only at the next send to that partition, and fails that transaction for it.
        self.is_sound = self.owner.0.producer_while_open().is_some_and(|producer| !producer.was_refused());
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !self.is_sound {
            self.owner.0.begin_close(Instant::now());
        }
        let mut stock = self.pool.stock.lock();
        stock.idle.extend(self.is_sound.then(|| (Arc::clone(&self.owner), Instant::now())));
        stock.all.retain(|pipeline| pipeline.strong_count() > 0);
        stock.lent -= 1;
        self.pool.returned.notify_all();
    }
}

const CLOSED: &str = "the template is closed";

fn unusable(reason: impl ToString) -> TxnError {
    TxnError { class: ErrorClass::Discard, verdict: Verdict::Open, reason: reason.to_string() }
}

fn closed() -> Error {
    TransactionError::Aborted(CLOSED.to_owned()).into()
}

fn cannot_begin(id: &str, txn_error: TxnError) -> TransactionError {
    uncommitted(TxnError { reason: format!("`{id}` cannot begin: {}", txn_error.reason), ..txn_error })
}

/// The error for a transaction that is known not to have been committed.
pub(super) fn uncommitted(TxnError { verdict, reason, .. }: TxnError) -> TransactionError {
    match verdict {
        Verdict::Refused => TransactionError::Refused(reason),
        Verdict::Fenced => TransactionError::Aborted(format!(
            "it was open for longer than `transaction.timeout.ms`: {reason}"
        )),
        Verdict::Open => TransactionError::Aborted(reason),
    }
}
