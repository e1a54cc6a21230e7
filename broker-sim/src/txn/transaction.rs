//! One transactional id's state, and its record: version 0 of Kafka's `TransactionLogKey` and `TransactionLogValue`.

use std::collections::{BTreeMap, BTreeSet};

use crate::shard::schema::{Malformed, Oversized, Reader, Writer};
use crate::shard::{Producer, StateRecord};

const VERSION: i16 = 0;

/// Partition numbers, by topic.
pub(crate) type Partitions = BTreeMap<String, BTreeSet<i32>>;

/// The names and numbers are Kafka's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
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
    pub producer: Producer,
    /// Who asked for this epoch, and may ask again if it missed the reply. Not stored.
    pub bumped_from: Option<Producer>,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: Partitions,
    pub updated_at: i64,
    /// -1 while the state is [`State::Empty`].
    pub started_at: i64,
}

impl Transaction {
    /// It is decided, and waits for its markers.
    pub fn is_ending(&self) -> bool {
        matches!(self.state, State::PrepareCommit | State::PrepareAbort)
    }

    pub fn is_idle(&self) -> bool {
        self.state != State::Ongoing && !self.is_ending()
    }

    pub fn partition_list(&self) -> Vec<(String, i32)> {
        self.partitions
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().map(|index| (topic.clone(), *index)))
            .collect()
    }

    /// Aborted under the next epoch, whose markers shut the producer out of every partition.
    pub fn fenced(self) -> Self {
        let producer = Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Transaction { producer, bumped_from: None, state: State::PrepareAbort, ..self }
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
        use State::*;
        let (VERSION, mut value) = Reader::open(bytes, VERSION + 1)? else { return Err(Malformed) };
        let states = [Empty, Ongoing, PrepareCommit, PrepareAbort, CompleteCommit, CompleteAbort];
        Ok(Transaction {
            producer: Producer { id: value.i64()?, epoch: value.i16()? },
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
