//! The real accumulator, with a virtual clock and a model of clients and brokers, through seeded schedules of faults.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::accumulator::{Accumulator, FinishedBatch, LeaderLookup, ReadyBatch};
use super::client::{BatchClient, BatchReport, Delivery, FatalError, Leaders, OutgoingBatch, SharedClient};
use crate::client::producer::{Outgoing, SendToken};
use crate::config::KafkaConfig;
use crate::error::{Error, SendError};
use crate::record::{Headers, TopicName};

const TOPIC_LIMIT: usize = 5_000;
const STEP: Duration = Duration::from_millis(5);

/// Only its address is used, since the model makes the calls' effects itself.
struct ModelClient;

impl BatchClient for ModelClient {
    fn connect(&self) -> Result<(), Error> {
        unreachable!()
    }
    fn look_up(&self, _: &[TopicName], _: Duration) -> Option<Leaders> {
        unreachable!()
    }
    fn send(&self, _: Vec<OutgoingBatch<'_>>) {
        unreachable!()
    }
    fn poll(&self, _: &mut Vec<BatchReport>) {
        unreachable!()
    }
    fn purge(&self, _: bool) {
        unreachable!()
    }
    fn fatal_error(&self) -> Option<FatalError> {
        unreachable!()
    }
}

/// A record's number among all, and its size.
struct Numbered(usize, usize);

impl SendToken for Numbered {
    fn partition(&self, _: i32) -> Option<i32> {
        None
    }

    fn size(&self) -> usize {
        self.1
    }
}

struct ModelBatch {
    id: u64,
    client: SharedClient,
    partition: usize,
    numbers: Vec<usize>,
    bytes: usize,
    /// Its offset, once a broker has it. A retry by the same client does not store it again.
    stored_at: Option<usize>,
    has_lost_a_reply: bool,
}

struct Model {
    accumulator: Accumulator<Numbered>,
    random: fastrand::Rng,
    now: Instant,
    leaders: Vec<i32>,
    logs: Vec<Vec<usize>>,
    in_flight: Vec<ModelBatch>,
    lookup: Option<LeaderLookup>,
    connecting: usize,
    /// How many of a thousand requests meet each fault.
    fault_rate: u32,
    /// No broker answers until then.
    outage_end: Instant,
    sent: usize,
    /// For each partition, the number and the result of each send that has resolved, in that order.
    results: Vec<Vec<(usize, Result<i64, SendError>)>>,
    partition_of: HashMap<usize, usize>,
    most_clients: usize,
}

impl Model {
    fn new(seed: u64, partitions: usize, settings: &[(&str, &str)]) -> Self {
        let config = settings
            .iter()
            .fold(KafkaConfig::new("127.0.0.1:1"), |config, (name, value)| config.set(name, value));
        let (settings, now) =
            (config.producer_settings().unwrap().properties.batch_settings().unwrap(), Instant::now());
        Self {
            accumulator: Accumulator::new(settings, now),
            random: fastrand::Rng::with_seed(seed),
            now,
            leaders: vec![0; partitions],
            logs: vec![Vec::new(); partitions],
            in_flight: Vec::new(),
            lookup: None,
            connecting: 0,
            fault_rate: 0,
            outage_end: now,
            sent: 0,
            results: vec![Vec::new(); partitions],
            partition_of: HashMap::new(),
            most_clients: 0,
        }
    }

    fn send(&mut self, size: usize) {
        if let Err(error) = self.try_send(size) {
            assert!(matches!(error, SendError::TooLarge { .. }) && size > TOPIC_LIMIT, "{error}");
        }
    }

    fn try_send(&mut self, size: usize) -> Result<(), SendError> {
        let (partition, value, headers) =
            (self.random.usize(..self.logs.len()), vec![0; size], Headers::new());
        let record = Outgoing {
            topic: "t",
            partition: Some(partition as i32),
            timestamp: None,
            key: None,
            value: Some(&value),
            headers: &headers,
        };
        self.sent += 1;
        let ready = self.accumulator.add(&record, Arc::new(Numbered(self.sent, size)), self.now)?;
        self.partition_of.insert(self.sent, partition);
        ready.into_iter().for_each(|ready| self.accept(&ready));
        Ok(())
    }

    fn accept(&mut self, ready: &ReadyBatch<Numbered>) {
        let partition = ready.partition as usize;
        assert!(self.in_flight.iter().all(|batch| batch.partition != partition), "two batches are in flight");
        assert!(!self.has_failed(&ready.client), "a client that has failed got a batch");
        self.in_flight.push(ModelBatch {
            id: ready.id,
            client: Arc::clone(&ready.client),
            partition,
            numbers: ready.batch.iter("t").map(|(_, token, _)| token.0).collect(),
            bytes: ready.batch.iter("t").map(|(record, ..)| record.size()).sum(),
            stored_at: None,
            has_lost_a_reply: false,
        });
    }

    fn has_failed(&self, client: &SharedClient) -> bool {
        self.accumulator
            .pool
            .clients
            .iter()
            .any(|it| Arc::ptr_eq(&it.client, client) && it.fatal_error.is_some())
    }

    fn report(&mut self, batch: &ModelBatch, delivery: impl Fn(usize) -> Delivery) {
        let deliveries = (0..batch.numbers.len()).map(delivery).collect();
        self.accumulator.take_report(BatchReport { id: batch.id, deliveries }, self.now);
    }

    fn step(&mut self) {
        self.now += STEP;
        if self.now >= self.outage_end {
            self.answer();
        }
        let work = self.accumulator.next_work(self.now);
        work.batches.into_iter().for_each(|ready| self.accept(&ready));
        self.lookup = self.lookup.take().or(work.lookup);
        self.connecting += work.new_clients.0;
        for (client, _) in work.to_purge {
            for batch in
                self.in_flight.extract_if(.., |it| Arc::ptr_eq(&it.client, &client)).collect::<Vec<_>>()
            {
                self.report(&batch, |_| Delivery::Purged { possibly_written: batch.has_lost_a_reply });
            }
        }
        self.most_clients = self.most_clients.max(self.accumulator.pool.active().count());
        while let Some(FinishedBatch { topic, batch, result }) = self.accumulator.finished.pop_front() {
            self.accumulator.note_reported(&topic, batch.len() as u64);
            for (at, token) in batch.into_tokens().enumerate() {
                let result = result.clone().map(|(_, deliveries)| match deliveries[at] {
                    Delivery::Written { offset, .. } => offset,
                    _ => panic!("a record is reported as written, and is not"),
                });
                assert!(!matches!(result, Err(SendError::TooLarge { .. })) || token.1 > TOPIC_LIMIT);
                self.results[self.partition_of.remove(&token.0).expect("it resolves once")]
                    .push((token.0, result));
            }
        }
    }

    /// Each request gets its turn with a chance of one in four.
    fn answer(&mut self) {
        if let Some(lookup) = self.lookup.take_if(|_| self.random.u8(..4) == 0) {
            let leaders = Leaders { brokers: 1, topics: vec![("t".into(), Ok(self.leaders.clone()))] };
            self.accumulator.looked_up(&lookup, Some(leaders), self.now);
        }
        if self.connecting > 0 && self.random.u8(..4) == 0 {
            self.connecting -= 1;
            self.accumulator.connected(Some(Ok(Arc::new(ModelClient))), self.now);
        }
        for mut batch in std::mem::take(&mut self.in_flight) {
            if self.random.u8(..4) > 0 || self.has_failed(&batch.client) {
                self.in_flight.push(batch);
            } else if batch.bytes > TOPIC_LIMIT {
                let id = self
                    .accumulator
                    .pool
                    .clients
                    .iter()
                    .find(|it| Arc::ptr_eq(&it.client, &batch.client))
                    .unwrap()
                    .id;
                self.accumulator.note_fatal_error(
                    id,
                    FatalError { reason: String::new(), is_for_a_batch: true },
                    self.now,
                );
                self.report(&batch, |_| Delivery::TooLarge);
            } else {
                let log = &mut self.logs[batch.partition];
                let first = *batch.stored_at.get_or_insert_with(|| {
                    log.extend(&batch.numbers);
                    log.len() - batch.numbers.len()
                });
                match self.random.u32(..1_000).checked_div(self.fault_rate) {
                    Some(0) => batch.has_lost_a_reply = true,
                    // The leader changes after the append, and the client takes the batch for unwritten.
                    Some(1) => self.leaders[batch.partition] += 1,
                    _ => {
                        self.report(&batch, |at| Delivery::Written {
                            offset: (first + at) as i64,
                            timestamp: 1,
                        });
                        continue;
                    }
                }
                self.in_flight.push(batch);
            }
        }
    }

    fn run(&mut self, time: Duration, mut each_step: impl FnMut(&mut Self)) {
        let end = self.now + time;
        while self.now < end {
            each_step(self);
            self.step();
        }
    }

    /// Lets every send resolve, checks order and that nothing is stored twice, and returns the errors.
    fn finish(&mut self) -> Vec<SendError> {
        let deadline = self.now + Duration::from_secs(200);
        while self.accumulator.has_records() {
            assert!(self.now < deadline, "some sends never resolve");
            self.step();
        }
        assert!(self.partition_of.is_empty());
        for (log, results) in self.logs.iter().zip(&self.results) {
            assert!(log.is_sorted_by(|a, b| a < b), "a record is repeated or out of order");
            assert!(results.is_sorted_by_key(|(number, _)| *number), "sends resolve out of order");
            for (number, result) in results {
                match result {
                    Ok(offset) => assert_eq!(log[*offset as usize], *number),
                    Err(error) => {
                        assert!(error.possibly_written() || log.binary_search(number).is_err(), "{error}")
                    }
                }
            }
        }
        self.results.iter().flatten().filter_map(|(_, result)| result.clone().err()).collect()
    }
}

#[test]
fn whatever_fails_each_send_resolves_in_order_and_is_stored_at_most_once() {
    let mut kinds = [0; 3];
    for seed in 0..100 {
        let linger = if seed % 3 == 0 { "20" } else { "0" };
        let mut model = Model::new(
            seed,
            1 + seed as usize % 20,
            &[("linger.ms", linger), ("delivery.timeout.ms", "2000")],
        );
        model.fault_rate = 50;
        model.run(Duration::from_secs(6), |model| {
            for _ in 0..model.random.u8(..6) {
                let size =
                    if model.random.u8(..200) == 0 { TOPIC_LIMIT + model.random.usize(1..100) } else { 200 };
                model.send(size);
            }
            if model.random.u32(..2_000) == 0 {
                model.outage_end = model.now + Duration::from_millis(model.random.u64(..3_000));
            }
        });
        for error in model.finish() {
            kinds[match error {
                SendError::TooLarge { .. } => 0,
                SendError::TimedOut { .. } => 1,
                _ => 2,
            }] += 1;
        }
    }
    assert!(kinds.iter().all(|count| *count > 0), "the schedules lack a kind of failure: {kinds:?}");
}

#[test]
fn with_no_other_fault_only_a_record_that_is_too_large_fails() {
    for seed in 0..20 {
        let mut model = Model::new(seed, 10, &[]);
        (0..2_000).for_each(|number| model.send(if number % 100 == 0 { 2 * TOPIC_LIMIT } else { 200 }));
        assert_eq!(model.finish().len(), 20);
    }
}

#[test]
fn the_pool_grows_to_its_limit_under_load_and_shrinks_to_one_client() {
    let mut model = Model::new(0, 200, &[]);
    model.run(Duration::from_secs(10), |model| {
        (0..u8::from(model.random.u8(..10) == 0)).for_each(|_| model.send(10))
    });
    assert_eq!(model.most_clients, 1);
    model.run(Duration::from_secs(10), |model| (0..50).for_each(|_| model.send(10)));
    assert_eq!((model.most_clients, model.finish().len()), (12, 0));
    model.run(Duration::from_secs(61), |_| ());
    assert_eq!(model.accumulator.pool.clients.len(), 1);
}

#[test]
fn if_no_client_can_be_made_sends_fail_and_it_is_tried_once_a_second() {
    let mut model = Model::new(0, 1, &[]);
    for _ in 0..2 {
        model.send(10);
        assert_eq!(model.accumulator.next_work(model.now).new_clients.0, 1);
        model.accumulator.connected(Some(Err("no file descriptors".to_owned())), model.now);
        model.step();
    }
    let at_once = model.try_send(10).unwrap_err();
    for error in model.finish().iter().chain([&at_once]) {
        assert!(error.to_string().ends_with("no producer can be made: no file descriptors"), "{error}");
    }
    model.run(Duration::from_secs(1), |_| ());
    model.send(10);
    assert_eq!((model.finish().len(), &model.logs[0][..]), (2, &[4][..]));
}
