//! Drives a transaction coordinator through its shard, with a log in memory and a clock in a field.

use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::controller::Metadata;
use crate::shard::{Env, PartitionWriter, ProducerIdAndEpoch, Shard, Wait, Write};

const ID: &str = "payments";
const TIMEOUT_MS: i32 = 60_000;
const DAY_MS: i64 = 86_400_000;

#[derive(Default)]
struct MemoryLog {
    records: Vec<StateRecord>,
    refuses: bool,
}

impl PartitionWriter for MemoryLog {
    fn append(&mut self, write: Write, _now: i64) -> Result<i64, ResponseError> {
        let (Write::Records { records, .. }, false) = (write, self.refuses) else {
            return Err(NotEnoughReplicas);
        };
        self.records.extend(records);
        Ok(self.records.len() as i64)
    }
}

struct Rig {
    shard: Shard<TxnCoordinator>,
    log: MemoryLog,
    now: i64,
    replicating: bool,
    producer_ids: std::ops::RangeFrom<i64>,
}

fn load(log: &mut MemoryLog, now: i64) -> Shard<TxnCoordinator> {
    let mut machine = TxnCoordinator::new(TxnConfig::new(&Settings::default()));
    log.records.iter().for_each(|record| machine.replay(record.clone(), None).unwrap());
    Shard::new(
        machine,
        log.records.len() as i64,
        DAY_MS,
        &mut Env { now, catalog: &Metadata::default(), writer: log },
    )
}

impl Rig {
    fn new() -> Self {
        let mut log = MemoryLog::default();
        Rig { shard: load(&mut log, 0), log, now: 0, replicating: true, producer_ids: 0.. }
    }

    /// With a transaction that is open on one partition.
    fn begun() -> (Self, ProducerIdAndEpoch) {
        let mut rig = Rig::new();
        let producer = rig.init(None).unwrap();
        rig.add(producer, 0).unwrap();
        (rig, producer)
    }

    fn drive<R>(&mut self, event: impl FnOnce(&mut Shard<TxnCoordinator>, &mut Env<'_>) -> R) -> R {
        let result = event(
            &mut self.shard,
            &mut Env { now: self.now, catalog: &Metadata::default(), writer: &mut self.log },
        );
        if self.replicating {
            self.shard.advance_high_watermark(self.log.records.len() as i64);
        }
        result
    }

    fn call<R>(&mut self, decide: impl FnOnce(&mut TxnCoordinator, &mut TxnStep<'_>) -> R) -> R {
        self.drive(|shard, env| shard.submit(env, Wait::Written, |machine, step, _| decide(machine, step))).1
    }

    fn fail_over(&mut self) {
        self.shard = load(&mut self.log, self.now);
        self.wait(0);
    }

    fn wait(&mut self, ms: i64) {
        self.now += ms;
        self.drive(Shard::on_timer);
    }

    fn init(&mut self, current: Option<ProducerIdAndEpoch>) -> Result<ProducerIdAndEpoch, ResponseError> {
        let init = InitProducer { timeout_ms: TIMEOUT_MS, current, spare_id: self.producer_ids.next() };
        self.call(|machine, step| machine.init(step, ID, init))
    }

    fn add(&mut self, producer: ProducerIdAndEpoch, index: i32) -> Result<(), ResponseError> {
        self.call(|machine, step| {
            machine.add_partitions(step, ID, producer, &[("out".into(), [index].into())].into())
        })
    }

    fn end(&mut self, producer: ProducerIdAndEpoch, commit: bool) -> Result<(), ResponseError> {
        self.call(|machine, step| machine.end(step, ID, producer, commit))
    }

    /// The producer epoch of each marker that is due, and whether it is a commit.
    fn markers(&mut self) -> Vec<(i16, bool)> {
        let completions = self.shard.machine().take_pending_markers(0);
        completions.iter().map(|ending| (ending.marker.producer_epoch, ending.marker.committed)).collect()
    }

    fn complete(&mut self) {
        self.call(|machine, step| machine.markers_written(step, ID));
    }

    fn state(&mut self) -> Option<&'static str> {
        self.shard.machine().list().first().map(|listed| listed.state)
    }
}

#[test]
fn markers_are_due_once_the_decision_is_replicated_and_again_after_a_failover() {
    let (mut rig, producer) = Rig::begun();
    rig.replicating = false;
    rig.end(producer, true).unwrap();
    rig.fail_over();
    assert_eq!(rig.markers(), []);
    rig.replicating = true;
    rig.wait(0);
    assert_eq!((rig.markers(), rig.markers()), (vec![(0, true)], vec![]));
    rig.fail_over();
    assert_eq!(rig.markers(), [(0, true)]);
    rig.complete();
    rig.fail_over();
    assert_eq!((rig.markers(), rig.state()), (vec![], Some("CompleteCommit")));
}

#[test]
fn an_end_may_be_repeated_but_not_changed() {
    let (mut rig, producer) = Rig::begun();
    rig.end(producer, false).unwrap();
    assert_eq!(
        (rig.end(producer, false), rig.end(producer, true)),
        (Err(ConcurrentTransactions), Err(InvalidTxnState))
    );
    assert_eq!(rig.add(producer, 0), Err(ConcurrentTransactions));
    rig.complete();
    assert_eq!((rig.end(producer, false), rig.end(producer, true)), (Ok(()), Err(InvalidTxnState)));
}

#[test]
fn only_the_partitions_of_an_open_transaction_are_verified() {
    let (mut rig, producer) = Rig::begun();
    let verify = |rig: &mut Rig, index| rig.shard.machine().verify(ID, producer, "out", index);
    assert_eq!((verify(&mut rig, 0), verify(&mut rig, 1)), (Ok(()), Err(TransactionAbortable)));
    rig.end(producer, true).unwrap();
    assert_eq!(verify(&mut rig, 0), Err(ConcurrentTransactions));
    rig.complete();
    assert_eq!(verify(&mut rig, 0), Err(TransactionAbortable));
}

#[test]
fn a_new_producer_aborts_the_open_transaction_and_fences_the_old_one() {
    let (mut rig, old) = Rig::begun();
    assert_eq!((rig.init(None), rig.markers()), (Err(ConcurrentTransactions), vec![(1, false)]));
    assert_eq!(rig.end(old, true), Err(ProducerFenced));
    rig.complete();
    assert_eq!(rig.init(None), Ok(ProducerIdAndEpoch { epoch: 2, ..old }));
    assert_eq!((rig.add(old, 0), rig.init(Some(old))), (Err(ProducerFenced), Err(ProducerFenced)));
    assert_eq!(rig.add(ProducerIdAndEpoch { id: 99, epoch: 2 }, 0), Err(InvalidProducerIdMapping));
}

#[test]
fn a_producer_that_missed_its_next_epoch_is_given_the_same_again() {
    let mut rig = Rig::new();
    let first = rig.init(None).unwrap();
    let next = Ok(ProducerIdAndEpoch { epoch: 1, ..first });
    assert_eq!((rig.init(Some(first)), rig.init(Some(first))), (next, next));
}

#[test]
fn a_producer_id_is_replaced_when_its_epochs_run_out() {
    let mut rig = Rig::new();
    let last = (0..i16::MAX).map(|_| rig.init(None).unwrap()).last().unwrap();
    assert_eq!(last, ProducerIdAndEpoch { id: 0, epoch: i16::MAX - 1 });
    let next = rig.init(Some(last)).unwrap();
    assert!(next.id > 0 && next.epoch == 0);
    assert_eq!(rig.init(Some(last)), Ok(next));
}

#[test]
fn a_transaction_times_out_counting_from_its_first_partition() {
    let (mut rig, producer) = Rig::begun();
    rig.wait(TIMEOUT_MS.into());
    rig.add(producer, 1).unwrap();
    assert_eq!(rig.state(), Some("Ongoing"));
    rig.now += 1;
    rig.fail_over();
    assert_eq!((rig.markers(), rig.end(producer, true)), (vec![(1, false)], Err(ProducerFenced)));
}

#[test]
fn an_idle_id_is_forgotten_after_a_week() {
    let mut rig = Rig::new();
    let producer = rig.init(None).unwrap();
    rig.wait(6 * DAY_MS);
    assert_eq!(rig.state(), Some("Empty"));
    rig.wait(DAY_MS);
    rig.fail_over();
    assert_eq!((rig.state(), rig.add(producer, 0)), (None, Err(InvalidProducerIdMapping)));
}

#[test]
fn what_the_log_refuses_is_undone_and_a_completion_is_tried_again() {
    let (mut rig, producer) = Rig::begun();
    rig.log.refuses = true;
    rig.end(producer, true).unwrap();
    assert_eq!((rig.state(), rig.markers()), (Some("Ongoing"), vec![]));
    assert!(matches!(rig.shard.take_finished().last(), Some((_, Err(CoordinatorNotAvailable)))));

    rig.log.refuses = false;
    rig.end(producer, false).unwrap();
    assert_eq!(rig.markers(), [(0, false)]);
    rig.log.refuses = true;
    rig.complete();
    rig.log.refuses = false;
    rig.wait(100);
    assert_eq!((rig.state(), rig.markers()), (Some("CompleteAbort"), vec![]));
}

#[test]
fn a_request_waits_a_short_while_for_the_last_transaction_to_complete() {
    let (mut rig, producer) = Rig::begun();
    rig.end(producer, true).unwrap();
    let park = |rig: &mut Rig| {
        rig.shard.take_finished();
        let (request_id, ()) = rig.drive(|shard, env| {
            shard.submit(env, Wait::Parked, |it, step, request_id| it.await_completion(step, ID, request_id))
        });
        assert_eq!(rig.shard.take_finished(), []);
        (request_id, Ok(Some(())))
    };
    let timed_out = park(&mut rig);
    rig.wait(100);
    assert_eq!(rig.shard.take_finished(), [timed_out]);
    let released = park(&mut rig);
    rig.complete();
    assert!(rig.shard.take_finished().contains(&released));
}
