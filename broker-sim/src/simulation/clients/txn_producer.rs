//! A transactional producer. Each transaction writes to two partitions and commits an offset, as a pipeline's does.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::{SimClient, requests};
use crate::shard::ProducerIdAndEpoch;
use crate::simulation::checker::{ClientOperation, ObservedRecord};
use crate::simulation::message::{GroupRequest, SimRequest, SimResponse, TxnRequest};
use crate::simulation::node::ProducerFields;
use crate::simulation::{SimContext, SimPartitionId, TOPIC_PARTITIONS};
use crate::txn::InitProducer;

const TIMEOUT_MS: i32 = 1500;

#[derive(Clone, Copy)]
enum TxnProducerStage {
    Init,
    /// The producer fetches the offset of its last committed transaction.
    Resume,
    Add,
    Send(usize),
    CommitOffset,
    End {
        commit: bool,
    },
}

pub(in crate::simulation) struct SimTxnProducer {
    /// The transactional id, which also names its group.
    id: String,
    stage: TxnProducerStage,
    producer: ProducerIdAndEpoch,
    sequences: BTreeMap<SimPartitionId, i32>,
    /// The transaction's number, which is also the offset that it commits.
    transaction: u64,
    /// The transaction's records. Their offsets are known once they are sent.
    records: Vec<ObservedRecord>,
}

impl SimTxnProducer {
    pub fn new(id: String) -> Self {
        let producer = ProducerIdAndEpoch { id: -1, epoch: -1 };
        SimTxnProducer {
            id,
            stage: TxnProducerStage::Init,
            producer,
            sequences: BTreeMap::new(),
            transaction: 0,
            records: Vec::new(),
        }
    }

    fn begin(&mut self, resumed: Option<i64>, world: &mut SimContext) {
        let first = world.rng.i32(0..TOPIC_PARTITIONS);
        let parts = [first, (first + 1) % TOPIC_PARTITIONS].map(SimPartitionId::Data);
        self.records = parts.map(|part| ObservedRecord { part, offset: -1, value: world.serial() }).to_vec();
        self.transaction = world.serial();
        world.history.record(ClientOperation::Begun {
            id: self.id.clone(),
            transaction: self.transaction,
            values: self.records.iter().map(|record| record.value).collect(),
            resumed: resumed.map(|offset| offset as u64),
        });
    }

    fn next_stage(&mut self, response: SimResponse, world: &mut SimContext) -> TxnProducerStage {
        let transaction = self.transaction;
        match (self.stage, response) {
            (TxnProducerStage::Init, SimResponse::Initialised(producer)) => {
                (self.producer, self.sequences) = (producer, BTreeMap::new());
                TxnProducerStage::Resume
            }
            (TxnProducerStage::Resume, SimResponse::Offsets { offsets, .. }) => {
                self.begin(offsets.first().map(|(_, offset)| *offset), world);
                TxnProducerStage::Add
            }
            (TxnProducerStage::Add, _) => TxnProducerStage::Send(0),
            (TxnProducerStage::Send(index), SimResponse::Written(record)) => {
                self.records[index] = record;
                *self.sequences.entry(record.part).or_default() += 1;
                if index + 1 < self.records.len() {
                    TxnProducerStage::Send(index + 1)
                } else {
                    TxnProducerStage::CommitOffset
                }
            }
            (TxnProducerStage::CommitOffset, _) => {
                let commit = world.chance(75);
                if commit {
                    world.history.record(ClientOperation::Committing { transaction });
                }
                TxnProducerStage::End { commit }
            }
            (TxnProducerStage::End { commit: true }, _) => {
                world.count("transactions committed");
                world.history.record(ClientOperation::TransactionCommitted { transaction });
                for &record in &self.records {
                    world.history.record(ClientOperation::Acknowledged { process: self.producer.id, record });
                }
                TxnProducerStage::Resume
            }
            (TxnProducerStage::End { commit: false }, _) => {
                world.count("transactions aborted");
                TxnProducerStage::Resume
            }
            (_, other) => unreachable!("{other:?} does not answer a transactional producer"),
        }
    }
}

impl SimClient for SimTxnProducer {
    fn part(&self) -> SimPartitionId {
        match self.stage {
            TxnProducerStage::Init | TxnProducerStage::Add | TxnProducerStage::End { .. } => {
                SimPartitionId::Transactions
            }
            TxnProducerStage::Resume | TxnProducerStage::CommitOffset => SimPartitionId::Offsets,
            TxnProducerStage::Send(index) => self.records[index].part,
        }
    }

    fn request(&mut self, _leader_epoch: i32, world: &mut SimContext) -> SimRequest {
        let (id, producer) = (self.id.clone(), self.producer);
        match self.stage {
            TxnProducerStage::Init => {
                let init = InitProducer {
                    timeout_ms: TIMEOUT_MS,
                    current: None,
                    spare_id: Some(world.serial() as i64),
                };
                SimRequest::Transaction(id, TxnRequest::Init(init))
            }
            TxnProducerStage::Resume => {
                SimRequest::Group(GroupRequest::FetchOffsets { group: id.into(), stable: true }.into())
            }
            TxnProducerStage::Add => {
                let parts = self.records.iter().map(|record| record.part).chain([SimPartitionId::Offsets]);
                SimRequest::Transaction(id, TxnRequest::Add(producer, parts.collect()))
            }
            TxnProducerStage::Send(index) => {
                let ObservedRecord { part, value, .. } = self.records[index];
                let stamp = ProducerFields {
                    producer,
                    sequence: self.sequences.get(&part).copied().unwrap_or(0),
                    is_transactional: true,
                };
                SimRequest::Produce { value, stamp, acks_all: true, transactional_id: Some(id) }
            }
            TxnProducerStage::CommitOffset => {
                let request = requests::commit(id.clone().into(), 0, self.transaction as i64).into();
                SimRequest::CommitInTransaction { id, producer, request }
            }
            TxnProducerStage::End { commit } => {
                SimRequest::Transaction(id, TxnRequest::End { producer, commit })
            }
        }
    }

    fn on_response(&mut self, result: Result<SimResponse, ResponseError>, world: &mut SimContext) -> bool {
        use ResponseError::*;
        match result {
            Ok(response) => {
                let has_ended = matches!(self.stage, TxnProducerStage::End { .. });
                self.stage = self.next_stage(response, world);
                return has_ended;
            }
            Err(ProducerFenced | InvalidProducerEpoch) => {
                world.count("producers fenced");
                self.restart(world);
            }
            Err(
                InvalidProducerIdMapping | InvalidTxnState | TransactionAbortable | OutOfOrderSequenceNumber,
            ) => self.restart(world),
            Err(_) => {}
        }
        false
    }

    fn restart(&mut self, _world: &mut SimContext) {
        self.stage = TxnProducerStage::Init;
    }
}
