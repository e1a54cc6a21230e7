//! A scripted producer. A test decides when each record is reported and how, and which calls fail.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::producer::{
    ErrorClass, Outgoing, Producer, ProducerFactory, RecordSender, SendOutcome, SendResult, SendToken,
    TransactionControl, TxnCause, TxnError, TxnOffset,
};
use crate::config::Properties;
use crate::error::{ConfigError, Error, SendError};
use crate::record::TopicName;

const DEADLINE: Duration = Duration::from_secs(60);

/// The test's side of all the producers that it makes. They are numbered from 0, in the order of their creation.
pub(crate) struct FakeProducers<T> {
    script: Mutex<ProducerScript<T>>,
    changed: Condvar,
}

pub(crate) struct ProducerScript<T> {
    pub(crate) producers: Vec<FakeProducerState<T>>,
    /// The first entry is the result of the next transactional call of its name.
    pub(crate) txn_errors: VecDeque<(&'static str, ErrorClass, TxnCause)>,
    /// Each transactional call so far, after the number of its producer, as in `0 commit`.
    pub(crate) txn_calls: Vec<String>,
}

pub(crate) struct FakeProducerState<T> {
    pub(crate) transactional_id: Option<String>,
    /// The value of each record that it has accepted, in order. A record's offset is its index here.
    pub(crate) accepted: Vec<String>,
    pub(crate) flushes: usize,
    pub(crate) is_dropped: bool,
    in_flight: VecDeque<(TopicName, i64, Arc<T>)>,
    reports: VecDeque<(TopicName, Arc<T>, SendOutcome)>,
    unreported: BTreeMap<TopicName, u64>,
    first_failure: Option<SendError>,
    is_woken: bool,
}

impl<T> FakeProducerState<T> {
    /// Reports the oldest `count` records in flight as written.
    pub(crate) fn confirm(&mut self, count: usize) {
        for (topic, offset, token) in self.in_flight.drain(..count) {
            let sent = SendResult { topic: topic.clone(), partition: 0, offset, timestamp: 1 };
            self.reports.push_back((topic, token, Ok(sent)));
        }
    }

    /// Reports the oldest record in flight as refused by the broker.
    pub(crate) fn fail(&mut self, reason: &str) {
        let error = self.report_failure(reason);
        self.first_failure.get_or_insert(error);
    }

    fn purge(&mut self) {
        while !self.in_flight.is_empty() {
            self.report_failure("purged");
        }
    }

    fn report_failure(&mut self, reason: &str) -> SendError {
        let (topic, _, token) = self.in_flight.pop_front().expect("a record is in flight");
        let error = failed(&topic, reason);
        self.reports.push_back((topic, token, Err(error.clone())));
        error
    }

    fn is_idle(&self) -> bool {
        self.unreported.values().all(|records| *records == 0)
    }
}

impl<T> FakeProducers<T> {
    pub(crate) fn new() -> Arc<Self> {
        let (producers, txn_errors, txn_calls) = Default::default();
        let script = ProducerScript { producers, txn_errors, txn_calls };
        Arc::new(Self { script: Mutex::new(script), changed: Condvar::new() })
    }

    /// Reads or changes the script, and lets the producers act on the change.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut ProducerScript<T>) -> R) -> R {
        let result = change(&mut self.script.lock());
        self.changed.notify_all();
        result
    }

    #[track_caller]
    pub(crate) fn wait_until(&self, what: &str, condition: impl Fn(&ProducerScript<T>) -> bool) {
        let is_met = condition(&self.wait(DEADLINE, &condition));
        assert!(is_met, "gave up waiting until {what}");
    }

    fn wait(
        &self,
        timeout: Duration,
        condition: impl Fn(&ProducerScript<T>) -> bool,
    ) -> MutexGuard<'_, ProducerScript<T>> {
        let mut script = self.script.lock();
        self.changed.wait_while_for(&mut script, |script| !condition(script), timeout);
        script
    }
}

impl<T: SendToken> ProducerFactory<T> for Arc<FakeProducers<T>> {
    fn check(&self, _: &Properties) -> Result<(), ConfigError> {
        Ok(())
    }

    fn create(&self, properties: &Properties) -> Result<Arc<dyn Producer<T>>, ConfigError> {
        let number = self.with(|script| {
            script.producers.push(FakeProducerState {
                transactional_id: properties.get("transactional.id").map(str::to_owned),
                accepted: Vec::new(),
                flushes: 0,
                is_dropped: false,
                in_flight: VecDeque::new(),
                reports: VecDeque::new(),
                unreported: BTreeMap::new(),
                first_failure: None,
                is_woken: false,
            });
            script.producers.len() - 1
        });
        Ok(Arc::new(FakeProducer { all: Arc::clone(self), number }))
    }
}

struct FakeProducer<T> {
    all: Arc<FakeProducers<T>>,
    number: usize,
}

impl<T> FakeProducer<T> {
    fn with<R>(&self, change: impl FnOnce(&mut FakeProducerState<T>) -> R) -> R {
        self.all.with(|script| change(&mut script.producers[self.number]))
    }

    fn wait_until_idle(&self, timeout: Duration) -> bool {
        let is_idle = |script: &ProducerScript<T>| script.producers[self.number].is_idle();
        is_idle(&self.all.wait(timeout, is_idle))
    }

    fn txn_call(&self, name: &str) -> Result<(), TxnError> {
        self.all.with(|script| {
            script.txn_calls.push(format!("{} {name}", self.number));
            let Some(&(_, class, cause)) = script.txn_errors.front().filter(|(call, ..)| *call == name)
            else {
                return Ok(());
            };
            script.txn_errors.pop_front();
            Err(TxnError { class, cause, reason: format!("{name} failed") })
        })
    }
}

impl<T: SendToken> Producer<T> for FakeProducer<T> {
    fn connect(&self) -> Result<(), Error> {
        Ok(())
    }

    fn sender(self: Arc<Self>) -> Box<dyn RecordSender<T>> {
        Box::new(self)
    }

    fn poll(&self, timeout: Duration, reports: &mut Vec<(Arc<T>, SendOutcome)>) -> Option<TopicName> {
        let mut script = self.all.wait(timeout, |script| {
            let state = &script.producers[self.number];
            state.is_woken || !state.reports.is_empty()
        });
        let state = &mut script.producers[self.number];
        state.is_woken = false;
        let topic = state.reports.front()?.0.clone();
        let batch = state.reports.iter().take_while(|(of, ..)| *of == topic).count();
        reports.extend(state.reports.drain(..batch).map(|(_, token, outcome)| (token, outcome)));
        Some(topic)
    }

    fn wake(&self) {
        self.with(|state| state.is_woken = true);
    }

    fn flush(&self, timeout: Duration) -> bool {
        self.with(|state| state.flushes += 1);
        self.wait_until_idle(timeout)
    }

    fn purge(&self) {
        self.with(FakeProducerState::purge);
    }

    fn transactions(self: Arc<Self>) -> Option<Arc<dyn TransactionControl>> {
        Some(self)
    }
}

impl<T: SendToken> TransactionControl for FakeProducer<T> {
    fn init_transactions(&self, _: Duration) -> Result<(), TxnError> {
        self.txn_call("init")
    }

    fn begin_transaction(&self) -> Result<(), TxnError> {
        self.txn_call("begin")
    }

    fn send_offset(self: Arc<Self>, _: TxnOffset, _: Duration) -> Result<(), TxnError> {
        self.txn_call("offset")
    }

    /// Unless it is to fail, it confirms the records that are still in flight.
    fn commit_transaction(&self, _: Duration) -> Result<(), TxnError> {
        self.txn_call("commit")?;
        if let Some(failure) = self.with(|state| state.first_failure.clone()) {
            let reason = failure.to_string();
            return Err(TxnError { class: ErrorClass::Abortable, cause: TxnCause::Other, reason });
        }
        self.with(|state| state.confirm(state.in_flight.len()));
        assert!(self.wait_until_idle(DEADLINE), "nothing takes the delivery reports");
        Ok(())
    }

    fn abort_transaction(&self, _: Duration) -> Result<(), TxnError> {
        self.txn_call("abort")?;
        self.purge();
        assert!(self.wait_until_idle(DEADLINE), "nothing takes the delivery reports");
        Ok(())
    }

    fn is_reusable(&self) -> bool {
        self.with(|state| state.first_failure.is_none())
    }
}

impl<T: SendToken> RecordSender<T> for Arc<FakeProducer<T>> {
    fn send(&mut self, record: &Outgoing<'_>, token: Arc<T>) -> Result<(), SendError> {
        let topic = TopicName::from(record.topic);
        self.with(|state| {
            *state.unreported.entry(topic.clone()).or_default() += 1;
            state.in_flight.push_back((topic, state.accepted.len() as i64, token));
            state.accepted.push(String::from_utf8_lossy(record.value.unwrap_or_default()).into_owned());
            Ok(())
        })
    }

    fn note_reported(&mut self, topic: &TopicName, records: u64) {
        self.with(|state| *state.unreported.get_mut(topic).expect("the topic has had sends") -= records);
    }

    fn unreported(&self) -> BTreeMap<TopicName, u64> {
        self.with(|state| state.unreported.clone()).into_iter().filter(|(_, records)| *records > 0).collect()
    }
}

impl<T> Drop for FakeProducer<T> {
    fn drop(&mut self) {
        self.with(|state| state.is_dropped = true);
    }
}

fn failed(topic: &TopicName, reason: &str) -> SendError {
    SendError::Failed { topic: topic.clone(), reason: reason.to_owned(), possibly_written: false }
}
