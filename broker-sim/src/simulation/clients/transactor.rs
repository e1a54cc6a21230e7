//! A transactional producer. Each transaction writes to two partitions and commits an offset, as a pipeline's does.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::{Client, requests};
use crate::shard::Producer;
use crate::simulation::checker::{Operation, Sighting};
use crate::simulation::message::{GroupRequest, Request, Response, TxnRequest};
use crate::simulation::node::Stamp;
use crate::simulation::{Part, Surroundings, TOPIC_PARTITIONS};
use crate::txn::Init;

const TIMEOUT_MS: i32 = 1500;

#[derive(Clone, Copy)]
enum Stage {
    Init,
    /// It asks for the offset of the last transaction that committed.
    Resume,
    Add,
    Send(usize),
    CommitOffset,
    End {
        commit: bool,
    },
}

pub(in crate::simulation) struct Transactor {
    /// The transactional id, which also names its group.
    id: String,
    stage: Stage,
    producer: Producer,
    sequences: BTreeMap<Part, i32>,
    /// Names the transaction, and is the offset that it commits.
    transaction: u64,
    /// Their offsets are known once they are sent.
    records: Vec<Sighting>,
}

impl Transactor {
    pub fn new(id: String) -> Self {
        let producer = Producer { id: -1, epoch: -1 };
        Transactor {
            id,
            stage: Stage::Init,
            producer,
            sequences: BTreeMap::new(),
            transaction: 0,
            records: Vec::new(),
        }
    }

    fn begin(&mut self, resumed: Option<i64>, world: &mut Surroundings) {
        let first = world.rng.i32(0..TOPIC_PARTITIONS);
        let parts = [first, (first + 1) % TOPIC_PARTITIONS].map(Part::Data);
        self.records = parts.map(|part| Sighting { part, offset: -1, value: world.serial() }).to_vec();
        self.transaction = world.serial();
        world.history.record(Operation::Begun {
            id: self.id.clone(),
            transaction: self.transaction,
            values: self.records.iter().map(|record| record.value).collect(),
            resumed: resumed.map(|offset| offset as u64),
        });
    }

    fn next_stage(&mut self, response: Response, world: &mut Surroundings) -> Stage {
        let transaction = self.transaction;
        match (self.stage, response) {
            (Stage::Init, Response::Initialised(producer)) => {
                (self.producer, self.sequences) = (producer, BTreeMap::new());
                Stage::Resume
            }
            (Stage::Resume, Response::Offsets { offsets, .. }) => {
                self.begin(offsets.first().map(|(_, offset)| *offset), world);
                Stage::Add
            }
            (Stage::Add, _) => Stage::Send(0),
            (Stage::Send(index), Response::Written(record)) => {
                self.records[index] = record;
                *self.sequences.entry(record.part).or_default() += 1;
                if index + 1 < self.records.len() { Stage::Send(index + 1) } else { Stage::CommitOffset }
            }
            (Stage::CommitOffset, _) => {
                let commit = world.chance(75);
                if commit {
                    world.history.record(Operation::Committing { transaction });
                }
                Stage::End { commit }
            }
            (Stage::End { commit: true }, _) => {
                world.count("transactions committed");
                world.history.record(Operation::TransactionCommitted { transaction });
                for &record in &self.records {
                    world.history.record(Operation::Acknowledged { process: self.producer.id, record });
                }
                Stage::Resume
            }
            (Stage::End { commit: false }, _) => {
                world.count("transactions aborted");
                Stage::Resume
            }
            (_, other) => unreachable!("{other:?} does not answer a transactional producer"),
        }
    }
}

impl Client for Transactor {
    fn part(&self) -> Part {
        match self.stage {
            Stage::Init | Stage::Add | Stage::End { .. } => Part::Transactions,
            Stage::Resume | Stage::CommitOffset => Part::Offsets,
            Stage::Send(index) => self.records[index].part,
        }
    }

    fn request(&mut self, _leader_epoch: i32, world: &mut Surroundings) -> Request {
        let (id, producer) = (self.id.clone(), self.producer);
        match self.stage {
            Stage::Init => {
                let init =
                    Init { timeout_ms: TIMEOUT_MS, current: None, spare_id: Some(world.serial() as i64) };
                Request::Transaction(id, TxnRequest::Init(init))
            }
            Stage::Resume => {
                Request::Group(GroupRequest::FetchOffsets { group: id.into(), stable: true }.into())
            }
            Stage::Add => {
                let parts = self.records.iter().map(|record| record.part).chain([Part::Offsets]);
                Request::Transaction(id, TxnRequest::Add(producer, parts.collect()))
            }
            Stage::Send(index) => {
                let Sighting { part, value, .. } = self.records[index];
                let stamp = Stamp {
                    producer,
                    sequence: self.sequences.get(&part).copied().unwrap_or(0),
                    is_transactional: true,
                };
                Request::Produce { value, stamp, acks_all: true, transactional_id: Some(id) }
            }
            Stage::CommitOffset => {
                let request = requests::commit(id.clone().into(), 0, self.transaction as i64).into();
                Request::CommitInTransaction { id, producer, request }
            }
            Stage::End { commit } => Request::Transaction(id, TxnRequest::End { producer, commit }),
        }
    }

    fn on_response(&mut self, result: Result<Response, ResponseError>, world: &mut Surroundings) -> bool {
        use ResponseError::*;
        match result {
            Ok(response) => {
                let has_ended = matches!(self.stage, Stage::End { .. });
                self.stage = self.next_stage(response, world);
                return has_ended;
            }
            Err(ProducerFenced | InvalidProducerEpoch) => {
                world.count("producers fenced");
                self.reincarnate(world);
            }
            Err(
                InvalidProducerIdMapping | InvalidTxnState | TransactionAbortable | OutOfOrderSequenceNumber,
            ) => self.reincarnate(world),
            Err(_) => {}
        }
        false
    }

    fn reincarnate(&mut self, _world: &mut Surroundings) {
        self.stage = Stage::Init;
    }
}
