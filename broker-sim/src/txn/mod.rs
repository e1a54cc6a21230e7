//! Transactions, as one state machine for each partition of `__transaction_state`.
//!
//! It is a two-phase commit. The decision to commit or abort is stored and replicated; then the machine's
//! owner writes a marker to each of the transaction's partitions; then the transaction is stored as complete.
//! A new coordinator finds the decisions that are not complete, and has their markers written again.
//!
//! This is Kafka's flow for clients that add their partitions themselves, in which a producer's epoch goes
//! up only when it is initialised or fenced.

mod admin;
mod ending;
mod producers;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use admin::{Listed, STATE_NAMES};
pub(crate) use ending::{Ending, is_marker_settled};
pub(crate) use producers::Init;
pub(crate) use transaction::Partitions;

use crate::config::Settings;
use crate::shard::schema::Malformed;
use crate::shard::{self, Machine, NEVER, StateRecord, Ticket};
use ending::Stage;
use transaction::{State, Transaction};

type Step<'a> = shard::Step<'a, ()>;

#[derive(Debug, Clone, Copy)]
pub(crate) struct TxnConfig {
    max_timeout_ms: i64,
    timeout_check_interval_ms: i64,
    id_expiration_ms: i64,
    expiry_check_interval_ms: i64,
}

impl TxnConfig {
    pub fn new(settings: &Settings) -> Self {
        TxnConfig {
            max_timeout_ms: settings.long("transaction.max.timeout.ms"),
            timeout_check_interval_ms: settings
                .long("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            id_expiration_ms: settings.long("transactional.id.expiration.ms"),
            expiry_check_interval_ms: settings
                .long("transaction.remove.expired.transaction.cleanup.interval.ms"),
        }
    }
}

/// The transactional ids that hash to one partition of `__transaction_state`.
pub(crate) struct TxnCoordinator {
    config: TxnConfig,
    transactions: BTreeMap<String, Transaction>,
    /// What this step's changes have replaced, until they are appended.
    replaced: Vec<(String, Option<Transaction>)>,
    /// How far each transaction that is decided, and not complete, has come.
    endings: BTreeMap<String, Stage>,
    /// Requests that wait for a transaction to complete, in order of deadline.
    waiting: VecDeque<(i64, String, Ticket)>,
    next_completion_retry: i64,
    next_timeout_check: i64,
    next_expiry_check: i64,
}

impl TxnCoordinator {
    pub fn new(config: TxnConfig) -> Self {
        TxnCoordinator {
            config,
            transactions: BTreeMap::new(),
            replaced: Vec::new(),
            endings: BTreeMap::new(),
            waiting: VecDeque::new(),
            next_completion_retry: NEVER,
            next_timeout_check: NEVER,
            next_expiry_check: NEVER,
        }
    }

    /// The one way in which a transaction changes. `None` forgets the id.
    fn store(&mut self, step: &mut Step<'_>, id: &str, mut next: Option<Transaction>) {
        if let Some(next) = &mut next {
            next.updated_at = step.now;
        }
        step.effects.records.push(transaction::record(id, next.as_ref()));
        let previous = self.set(id, next);
        self.replaced.push((id.to_owned(), previous));
    }

    fn set(&mut self, id: &str, value: Option<Transaction>) -> Option<Transaction> {
        match value {
            Some(transaction) => self.transactions.insert(id.to_owned(), transaction),
            None => self.transactions.remove(id),
        }
    }

    fn select(&self, pick: impl Fn(&Transaction) -> bool) -> Vec<(String, Transaction)> {
        let picked = self.transactions.iter().filter(|(_, transaction)| pick(transaction));
        picked.map(|(id, transaction)| (id.clone(), transaction.clone())).collect()
    }
}

impl Machine for TxnCoordinator {
    /// The transaction that the request waited for is complete, or the wait is over.
    type Reply = ();

    fn replay(&mut self, record: StateRecord, _transaction: Option<i64>) -> Result<(), Malformed> {
        let (id, value) = transaction::decode(&record)?;
        self.set(&id, value);
        Ok(())
    }

    fn loaded(&mut self, step: &mut Step<'_>, end_offset: i64) {
        let decided = self.transactions.iter().filter(|(_, transaction)| transaction.is_ending());
        self.endings = decided.map(|(id, _)| (id.clone(), Stage::Replicating { end_offset })).collect();
        // Coordinators that change more often than the checks come must not put them off for ever.
        (self.next_timeout_check, self.next_expiry_check) = (step.now, step.now);
    }

    fn next_deadline(&self) -> i64 {
        let oldest_wait = self.waiting.front().map_or(NEVER, |(deadline, ..)| *deadline);
        oldest_wait.min(self.next_completion_retry).min(self.next_timeout_check).min(self.next_expiry_check)
    }

    fn on_timer(&mut self, step: &mut Step<'_>) {
        let now = step.now;
        let late = self.waiting.partition_point(|(deadline, ..)| *deadline <= now);
        step.effects.replies.extend(self.waiting.drain(..late).map(|(.., ticket)| (ticket, ())));
        if self.next_completion_retry <= now {
            self.complete_marked(step);
        }
        if self.next_timeout_check <= now {
            self.next_timeout_check = now.saturating_add(self.config.timeout_check_interval_ms);
            let is_late = |it: &Transaction| {
                it.state == State::Ongoing && it.started_at + i64::from(it.timeout_ms) < now
            };
            for (id, transaction) in self.select(is_late) {
                tracing::info!(transactional_id = id, "a transaction timed out, and is aborted");
                self.store(step, &id, Some(transaction.fenced()));
            }
        }
        if self.next_expiry_check <= now {
            self.next_expiry_check = now.saturating_add(self.config.expiry_check_interval_ms);
            let idle_since = now.saturating_sub(self.config.id_expiration_ms);
            for (id, _) in self.select(|it| it.is_idle() && it.updated_at <= idle_since) {
                self.store(step, &id, None);
            }
        }
    }

    fn appended(&mut self, end_offset: i64) {
        for (id, _) in self.replaced.drain(..) {
            if self.transactions.get(&id).is_some_and(Transaction::is_ending) {
                self.endings.insert(id, Stage::Replicating { end_offset });
            } else {
                self.endings.remove(&id);
            }
        }
    }

    fn undo(&mut self, _record_count: usize) -> bool {
        while let Some((id, previous)) = self.replaced.pop() {
            self.set(&id, previous);
        }
        true
    }

    fn replicated(&mut self, high_watermark: i64) {
        for stage in self.endings.values_mut() {
            if matches!(stage, Stage::Replicating { end_offset } if *end_offset <= high_watermark) {
                *stage = Stage::Due;
            }
        }
    }
}
