//! One transaction: what its templates share, and how it ends.
//!
//! A commit or an abort runs on a thread of its own, so a future that is dropped never leaves one half done.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::transaction_pool::{Loan, uncommitted};
use super::{Destination, KafkaTemplate, enclosing};
use crate::client::rdkafka::GroupMetadata;
use crate::client::rdkafka::consumer::Commit;
use crate::client::rdkafka::producer::transaction::{ErrorClass, TxnError, Verdict};
use crate::client::thread::{on_thread, spawn};
use crate::error::{Error, TransactionError};
use crate::policy::window::Position;
use crate::record::{ProducerRecord, TopicPartition};

/// How far a group has come, to be committed with the sends.
pub(crate) type Progress = (GroupMetadata, TopicPartition, Position, String);

/// What the templates of one transaction share.
pub(super) type Membership = Arc<Mutex<State>>;

#[derive(Default)]
pub(super) struct State {
    /// From then on a send must not reach the producer, which may be in someone else's transaction.
    pub(super) has_ended: bool,
    /// Why it can only abort.
    doom: Option<String>,
    /// A fake's records, which its probe gets at the commit.
    pub(super) staged: Vec<ProducerRecord>,
}

impl State {
    pub(super) fn doom(&mut self, reason: impl ToString) {
        self.doom.get_or_insert_with(|| reason.to_string());
    }
}

/// An open transaction. Dropping it aborts it.
pub(crate) struct Transaction {
    template: KafkaTemplate,
    state: Membership,
    /// `None` for a fake, and once the end has begun.
    loan: Option<Loan>,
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
            let mut joined = DoomUnlessDone(Some(state));
            let value = work(self.clone()).await?;
            joined.0 = None;
            return Ok(value);
        }
        let transaction = self.begin().await?;
        match enclosing(work(transaction.template())).await {
            Ok(value) => Ok(transaction.commit(None).await.map(|()| value)?),
            Err(error) => {
                transaction.abort().await;
                Err(error)
            }
        }
    }

    /// Waits for a free producer, and begins a transaction on it.
    ///
    /// # Errors
    /// [`Error::Config`] and [`TransactionError::Refused`] will not heal. Any other may.
    pub(crate) async fn begin(&self) -> Result<Transaction, Error> {
        let template = self.clone();
        match &self.inner.pool {
            Some(pool) => pool.lend(move |loan| Transaction::new(template, Some(loan))).await,
            None => Ok(Transaction::new(template, None)),
        }
    }
}

struct DoomUnlessDone<'a>(Option<&'a Membership>);

impl Drop for DoomUnlessDone<'_> {
    fn drop(&mut self) {
        self.0.inspect(|state| state.lock().doom("a `transaction` call inside it did not succeed"));
    }
}

impl Transaction {
    fn new(mut template: KafkaTemplate, loan: Option<Loan>) -> Self {
        let (inner, state) = (Arc::make_mut(&mut template.inner), Membership::default());
        inner.transaction = Some(Arc::clone(&state));
        if let Some(loan) = &loan {
            inner.destination = Destination::Cluster(Arc::clone(&loan.owner));
        }
        // A handler that catches a failed transaction has dealt with its sends.
        template.scope = None;
        Self { template, state, loan }
    }

    /// A template whose sends belong to this transaction. One that comes after its end fails.
    pub(crate) fn template(&self) -> KafkaTemplate {
        self.template.clone()
    }

    /// Waits for the sends, and commits them with `progress`. If that cannot be, it aborts.
    ///
    /// # Errors
    /// [`Error::Transaction`]. Only [`TransactionError::InDoubt`] leaves open whether it was committed.
    pub(crate) async fn commit(mut self, progress: Option<Progress>) -> Result<(), Error> {
        let (doom, staged) = self.end();
        if let Some(reason) = doom {
            self.abort().await;
            return Err(TransactionError::Aborted(reason).into());
        }
        if let Destination::Fake(probe) = &self.template.inner.destination {
            probe.keep(staged);
        }
        let Some(loan) = self.loan.take() else { return Ok(()) };
        on_thread(move |_| Ok(commit(loan, progress)?)).await
    }

    /// If no broker takes the abort, the transaction is left to time out.
    pub(crate) async fn abort(mut self) {
        self.end();
        if let Some(loan) = self.loan.take() {
            let work = move |_: &dyn Fn() -> bool| {
                abort(loan);
                Ok(())
            };
            drop(on_thread(work).await);
        }
    }

    /// Turns further sends away. Returns why it must abort, if it must, and a fake's records.
    fn end(&self) -> (Option<String>, Vec<ProducerRecord>) {
        let mut state = self.state.lock();
        state.has_ended = true;
        (state.doom.take(), std::mem::take(&mut state.staged))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.end();
        if let Some(loan) = self.loan.take() {
            drop(spawn("kafka-abort", move || abort(loan)));
        }
    }
}

fn commit(loan: Loan, progress: Option<Progress>) -> Result<(), TransactionError> {
    let patience = patience(&loan);
    // librdkafka ignores this call's timeout. If the group coordinator that it has cached leaves the cluster, it waits
    // until some connection opens or closes, which on a quiet producer may be never.
    let offset = |(group, name, position, metadata): Progress| {
        loan.call_or_abandon(patience / 2, move |calls| {
            calls.send_offset(&group, Commit { partition: &name, position, metadata: &metadata }, patience)
        })
    };
    let (mut txn_error, was_asked_for) =
        match progress.map_or(Ok(()), offset).map(|()| loan.call(patience, |calls, step| calls.commit(step)))
        {
            Ok(Ok(())) => {
                loan.give_back();
                return Ok(());
            }
            Ok(Err(txn_error)) => (txn_error, true),
            Err(txn_error) => (txn_error, false),
        };
    if txn_error.class == ErrorClass::Abort {
        // librdkafka only counts the sends that failed.
        let first_failure = loan.owner.0.first_failure.lock().take();
        txn_error.reason = first_failure
            .filter(|_| txn_error.verdict == Verdict::Open)
            .map_or(txn_error.reason, |error| error.to_string());
        abort(loan);
        return Err(uncommitted(txn_error));
    }
    match txn_error {
        TxnError { verdict: Verdict::Open, reason, .. } if was_asked_for => {
            Err(TransactionError::InDoubt(reason))
        }
        txn_error => Err(uncommitted(txn_error)),
    }
}

fn abort(loan: Loan) {
    match loan.call(patience(&loan), |calls, step| calls.abort(step)) {
        Ok(()) => loan.give_back(),
        Err(TxnError { reason, .. }) => {
            tracing::warn!(reason, "cannot abort a transaction; the broker will when it times out")
        }
    }
}

/// By then the broker has ended the transaction one way or the other.
fn patience(loan: &Loan) -> Duration {
    loan.owner.0.settings.transaction_timeout
}
