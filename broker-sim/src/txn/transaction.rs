//! One transactional id's state, and its record: version 0 of Kafka's `TransactionLogKey` and `TransactionLogValue`.

use std::collections::{BTreeMap, BTreeSet};

use crate::shard::schema::{Malformed, Oversized, Reader, Writer};
use crate::shard::{ProducerIdAndEpoch, StateRecord};

const VERSION: i16 = 0;

/// Partition numbers, by topic.
pub(crate) type TxnPartitions = BTreeMap<String, BTreeSet<i32>>;

/// The names and numbers are Kafka's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TxnState {
    /// The producer has begun no transaction in this epoch.
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Transaction {
    pub producer: ProducerIdAndEpoch,
    /// The id and epoch of the producer that asked for this epoch bump, which may retry if it missed the
    /// response. It is not stored.
    pub bumped_from: Option<ProducerIdAndEpoch>,
    pub timeout_ms: i32,
    pub state: TxnState,
    pub partitions: TxnPartitions,
    pub updated_at: i64,
    /// -1 while the state is [`TxnState::Empty`].
    pub started_at: i64,
}

impl Transaction {
    /// Whether the commit or abort is decided, and the transaction waits for its markers.
    pub fn is_prepared(&self) -> bool {
        matches!(self.state, TxnState::PrepareCommit | TxnState::PrepareAbort)
    }

    pub fn is_idle(&self) -> bool {
        self.state != TxnState::Ongoing && !self.is_prepared()
    }

    pub fn partition_list(&self) -> Vec<(String, i32)> {
        self.partitions
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().map(|index| (topic.clone(), *index)))
            .collect()
    }

    /// Aborts the transaction with a bumped epoch, so that its markers fence the producer in each of its
    /// partitions.
    pub fn fenced(self) -> Self {
        let producer = ProducerIdAndEpoch { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Transaction { producer, bumped_from: None, state: TxnState::PrepareAbort, ..self }
    }

    fn encode(&self) -> Result<bytes::Bytes, Oversized> {
        let mut value = Writer::new(VERSION, false);
        value.i64(self.producer.id).i16(self.producer.epoch).i32(self.timeout_ms).i8(self.state as i8);
        value.array(&self.partitions, |value, (topic, indexes)| {
            value.string(topic).array(indexes.iter().copied(), Writer::i32)
        });
        value.i64(self.updated_at).i64(self.started_at).finish()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        use TxnState::*;
        let (VERSION, mut value) = Reader::open(bytes, VERSION + 1)? else { return Err(Malformed) };
        let states = [Empty, Ongoing, PrepareCommit, PrepareAbort, CompleteCommit, CompleteAbort];
        Ok(Transaction {
            producer: ProducerIdAndEpoch { id: value.i64()?, epoch: value.i16()? },
            bumped_from: None,
            timeout_ms: value.i32()?,
            state: *states.get(value.i8()? as usize).ok_or(Malformed)?,
            partitions: value.array(|value| Ok((value.string()?, value.array(Reader::i32)?)))?,
            updated_at: value.i64()?,
            started_at: value.i64()?,
        })
    }
}

pub(super) fn record(id: &str, value: Option<&Transaction>) -> Result<StateRecord, Oversized> {
    Ok(StateRecord {
        key: Writer::new(VERSION, false).string(id).finish()?,
        value: value.map(Transaction::encode).transpose()?,
    })
}

pub(super) fn decode(record: &StateRecord) -> Result<(String, Option<Transaction>), Malformed> {
    let (VERSION, mut key) = Reader::open(&record.key, VERSION + 1)? else { return Err(Malformed) };
    Ok((key.string()?, record.value.as_deref().map(Transaction::decode).transpose()?))
}
