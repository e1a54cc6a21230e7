//! One transaction: what its templates share, and how it ends.
//!
//! A commit or an abort runs on a thread of its own, so a future that is dropped never leaves one half done.

use std::sync::Arc;

use parking_lot::Mutex;

use super::template::{Destination, KafkaTemplate};
use super::transaction_pool::{ProducerLease, enclosing};
use crate::client::producer::TxnOffset;
use crate::client::thread::{on_thread, spawn};
use crate::error::{Error, TransactionError};
use crate::record::ProducerRecord;

/// What the templates of one transaction share.
#[derive(Default)]
pub(super) struct TxnState {
    /// Once this is set no send may reach the producer, which may be in another transaction by then.
    pub(super) has_ended: bool,
    /// Set if the transaction can no longer commit.
    abort_reason: Option<String>,
    /// The size of the records that it has sent.
    pub(super) bytes: usize,
    /// A fake template's records, which its probe gets at the commit.
    pub(super) staged: Vec<ProducerRecord>,
}

impl TxnState {
    pub(super) fn require_abort(&mut self, reason: impl ToString) {
        self.abort_reason.get_or_insert_with(|| reason.to_string());
    }
}

/// An open transaction. Dropping it aborts it.
pub(crate) struct Transaction {
    template: KafkaTemplate,
    state: Arc<Mutex<TxnState>>,
    /// `None` for a fake template, and once the commit or the abort has begun.
    lease: Option<ProducerLease>,
}

impl KafkaTemplate {
    /// Runs `work` in a transaction. Readers that use `read_committed` see all that it sends, or none of it.
    ///
    /// The sends must go through the template that `work` is given, and need not be awaited. The transaction commits
    /// if `work` returns `Ok` and every send succeeds. It aborts if `work` returns `Err`, panics or is cancelled.
    ///
    /// ```
    /// # use kafka_listen::prelude::*;
    /// async fn transfer(template: &KafkaTemplate) -> anyhow::Result<()> {
    ///     template
    ///         .transaction(async |tx| {
    ///             tx.send_keyed("ledger", "ann", Text(-10));
    ///             tx.send_keyed("ledger", "bob", Text(10));
    ///             Ok(())
    ///         })
    ///         .await
    /// }
    /// ```
    ///
    /// On a template that is in a transaction already, `work` joins that one, and its failure aborts the whole.
    /// On any other it is a transaction of its own, even inside the work of one.
    ///
    /// # Errors
    /// The error of `work`, or [`Error::Transaction`], which says whether it is safe to try again.
    pub async fn transaction<T, E, Work>(&self, work: impl FnOnce(KafkaTemplate) -> Work) -> Result<T, E>
    where
        Work: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        if let Some(state) = &self.inner.transaction {
            let mut joined = AbortUnlessDone(Some(state));
            let value = work(self.clone()).await?;
            joined.0 = None;
            return Ok(value);
        }
        let transaction = self.begin().await?;
        match enclosing(work(transaction.template())).await {
            Ok(value) => Ok(transaction.commit().await.map(|()| value)?),
            Err(error) => {
                transaction.abort().await;
                Err(error)
            }
        }
    }

    /// The size of the records that this template's transaction has sent so far.
    pub(crate) fn bytes_in_transaction(&self) -> usize {
        self.inner.transaction.as_ref().map_or(0, |state| state.lock().bytes)
    }

    /// Waits for a free producer, and begins a transaction on it.
    ///
    /// # Errors
    /// [`Error::Config`] and [`TransactionError::Refused`] are permanent. Any other error may be transient.
    pub(crate) async fn begin(&self) -> Result<Transaction, Error> {
        let template = self.clone();
        match &self.inner.destination {
            Destination::Cluster(_, pool) => pool.lend(|lease| Transaction::new(template, Some(lease))).await,
            Destination::Fake(_) => Ok(Transaction::new(template, None)),
        }
    }
}

struct AbortUnlessDone<'a>(Option<&'a Mutex<TxnState>>);

impl Drop for AbortUnlessDone<'_> {
    fn drop(&mut self) {
        self.0.inspect(|state| state.lock().require_abort("a `transaction` call inside it did not succeed"));
    }
}

impl Transaction {
    fn new(mut template: KafkaTemplate, lease: Option<ProducerLease>) -> Self {
        let (inner, state) = (Arc::make_mut(&mut template.inner), Arc::default());
        inner.transaction = Some(Arc::clone(&state));
        if let (Destination::Cluster(owner, _), Some(lease)) = (&mut inner.destination, &lease) {
            *owner = Arc::clone(&lease.owner);
        }
        // A handler that catches a failed transaction has dealt with its sends, so they must not fail its record.
        template.scope = None;
        Self { template, state, lease }
    }

    /// A template whose sends belong to this transaction. A send that comes after its end fails.
    pub(crate) fn template(&self) -> KafkaTemplate {
        self.template.clone()
    }

    /// Makes `offset` part of the transaction, without waiting for the sends. If it cannot, it aborts.
    ///
    /// # Errors
    /// [`Error::Transaction`]. A send that fails meanwhile can cause it, and it fails the sends that are left.
    pub(crate) async fn with_offset(mut self, offset: TxnOffset) -> Result<Self, Error> {
        on_thread(move |_| {
            if let Some(Err(error)) = self.lease.as_ref().map(|lease| lease.send_offset(offset)) {
                self.end();
                return Err(self.lease.take().expect("it has just been used").fail(error).into());
            }
            Ok(self)
        })
        .await
    }

    /// Waits for the sends, and commits them. If it cannot, it aborts.
    ///
    /// # Errors
    /// [`Error::Transaction`]. Only [`TransactionError::InDoubt`] leaves open whether it was committed.
    pub(crate) async fn commit(mut self) -> Result<(), Error> {
        let TxnState { abort_reason, staged, .. } = self.end();
        if let Some(reason) = abort_reason {
            self.abort().await;
            return Err(TransactionError::Aborted(reason).into());
        }
        if let Destination::Fake(probe) = &self.template.inner.destination {
            probe.keep(staged);
        }
        let Some(lease) = self.lease.take() else { return Ok(()) };
        on_thread(move |_| Ok(lease.commit()?)).await
    }

    /// If no broker takes the abort, the transaction is left to time out.
    pub(crate) async fn abort(mut self) {
        self.end();
        let Some(lease) = self.lease.take() else { return };
        let aborted = on_thread(move |_| {
            lease.abort();
            Ok(())
        });
        drop(aborted.await);
    }

    /// Refuses further sends, and returns the state as it was.
    fn end(&self) -> TxnState {
        std::mem::replace(&mut self.state.lock(), TxnState { has_ended: true, ..TxnState::default() })
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.end();
        if let Some(lease) = self.lease.take() {
            drop(spawn("kafka-abort", move || lease.abort()));
        }
    }
}
