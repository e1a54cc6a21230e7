//! A log in memory, with one offset per batch, that can simulate a power loss. It tracks leader epochs and
//! producers with the same types as a log on disk.

use std::rc::Rc;
use std::sync::LazyLock;

use kafka_protocol::ResponseError;

use crate::batch::{BatchBuilder, Codec, Header, Marker};
use crate::log::{AbortedTxn, Epochs, ProducerStates};
use crate::replica::{EpochEnd, LogView};
use crate::shard::{ProducerIdAndEpoch, Write};
use crate::simulation::SimPartitionId;
use crate::simulation::checker::ObservedRecord;

#[derive(Clone)]
pub(in crate::simulation) struct SimEntry {
    pub leader_epoch: i32,
    /// A value that is unique to this send, or to this batch of a coordinator.
    pub value: u64,
    pub body: EntryBody,
}

#[derive(Clone)]
pub(in crate::simulation) enum EntryBody {
    Sent(ProducerFields),
    Coordinated(Rc<Write>),
}

impl EntryBody {
    /// The producer fields of a data batch, if it has a producer.
    fn stamp(&self) -> Option<ProducerFields> {
        match self {
            EntryBody::Sent(stamp) => Some(*stamp),
            EntryBody::Coordinated(write) => match **write {
                Write::Records { transaction, .. } => {
                    Some(ProducerFields { producer: transaction?, sequence: -1, is_transactional: true })
                }
                Write::Marker(_) => None,
            },
        }
    }

    fn marker(&self) -> Option<&Marker> {
        let EntryBody::Coordinated(write) = self else { return None };
        if let Write::Marker(marker) = &**write { Some(marker) } else { None }
    }
}

/// What an idempotent producer writes on a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::simulation) struct ProducerFields {
    pub producer: ProducerIdAndEpoch,
    pub sequence: i32,
    pub is_transactional: bool,
}

impl ProducerFields {
    pub fn header(self, base_offset: i64) -> Header {
        static BLANKS: LazyLock<[Header; 2]> = LazyLock::new(|| {
            [BatchBuilder::new(), BatchBuilder::transactional(0, 0)]
                .map(|batch| batch.finish(Codec::None).header)
        });
        let ProducerFields {
            producer: ProducerIdAndEpoch { id: producer_id, epoch: producer_epoch },
            sequence: base_sequence,
            ..
        } = self;
        Header {
            base_offset,
            last_offset_delta: 0,
            producer_id,
            producer_epoch,
            base_sequence,
            ..BLANKS[usize::from(self.is_transactional)]
        }
    }
}

#[derive(Clone)]
pub(in crate::simulation) struct SimLog {
    pub part: SimPartitionId,
    start_offset: i64,
    entries: Vec<SimEntry>,
    epochs: Epochs,
    pub producers: ProducerStates,
    aborted: Vec<AbortedTxn>,
    pub flushed_offset: i64,
    pub saved_high_watermark: i64,
    pub is_disk_full: bool,
}

impl SimLog {
    pub fn new(part: SimPartitionId) -> Self {
        SimLog {
            part,
            start_offset: 0,
            entries: Vec::new(),
            epochs: Epochs::default(),
            producers: ProducerStates::default(),
            aborted: Vec::new(),
            flushed_offset: 0,
            saved_high_watermark: 0,
            is_disk_full: false,
        }
    }

    /// As much of the range as the log has.
    pub fn entries(&self, from: i64, below: i64) -> &[SimEntry] {
        let index =
            |offset: i64| (offset.clamp(self.start_offset, self.end_offset()) - self.start_offset) as usize;
        &self.entries[index(from)..index(below.max(from))]
    }

    pub fn observed(&self, from: i64, below: i64) -> impl Iterator<Item = ObservedRecord> {
        let numbered = (from.max(self.start_offset)..).zip(self.entries(from, below));
        numbered.map(|(offset, entry)| ObservedRecord { part: self.part, offset, value: entry.value })
    }

    pub fn at(&self, offset: i64) -> Option<ObservedRecord> {
        self.observed(offset, offset + 1).next()
    }

    /// The range without its markers and its aborted records.
    pub fn committed(&self, from: i64, below: i64) -> Vec<ObservedRecord> {
        let is_aborted = |offset: i64, stamp: ProducerFields| {
            let mut aborted = self.aborted.iter().filter(|aborted| aborted.producer_id == stamp.producer.id);
            aborted.any(|aborted| (aborted.first_offset..aborted.marker_offset).contains(&offset))
        };
        let records = self.observed(from, below).zip(self.entries(from, below)).filter(|(record, entry)| {
            entry.body.marker().is_none()
                && !entry.body.stamp().is_some_and(|stamp| is_aborted(record.offset, stamp))
        });
        records.map(|(record, _)| record).collect()
    }

    /// Whether a leader may append this. Gives its offset if it is here already.
    pub fn check(&self, body: &EntryBody) -> Result<Option<i64>, ResponseError> {
        body.marker().map_or(Ok(()), |marker| self.producers.check_marker(marker))?;
        let Some(stamp) = body.stamp() else { return Ok(None) };
        Ok(self.producers.check(&stamp.header(self.end_offset()))?.map(|stored| stored.base_offset))
    }

    pub fn append(&mut self, entries: impl IntoIterator<Item = SimEntry>) -> Result<(), ResponseError> {
        if self.is_disk_full {
            return Err(ResponseError::KafkaStorageError);
        }
        entries.into_iter().for_each(|entry| self.push(entry));
        Ok(())
    }

    pub fn truncate_to(&mut self, offset: i64) {
        (self.epochs, self.producers, self.aborted) = Default::default();
        for entry in std::mem::take(&mut self.entries).into_iter().take((offset - self.start_offset) as usize)
        {
            self.push(entry);
        }
        self.flushed_offset = self.flushed_offset.min(offset);
        self.saved_high_watermark = self.saved_high_watermark.min(offset);
    }

    pub fn restart_at(&mut self, offset: i64) {
        self.start_offset = offset;
        self.truncate_to(offset);
    }

    pub fn delete_before(&mut self, offset: i64) {
        let count = self.entries(self.start_offset, offset).len();
        self.entries.drain(..count);
        self.start_offset += count as i64;
        self.epochs.start_at(self.start_offset);
    }

    /// Drops a random tail of the records beyond both `durable_offset` and the last flush, and returns the
    /// dropped records.
    pub fn lose_power(&mut self, durable_offset: i64, rng: &mut fastrand::Rng) -> Vec<ObservedRecord> {
        let end_offset = self.end_offset();
        let kept = rng
            .i64(self.flushed_offset.max(durable_offset).clamp(self.start_offset, end_offset)..=end_offset);
        let lost = self.observed(kept, end_offset).collect();
        self.truncate_to(kept);
        lost
    }

    fn push(&mut self, entry: SimEntry) {
        self.epochs.note(entry.leader_epoch, self.end_offset());
        if let Some(marker) = entry.body.marker() {
            self.aborted.extend(self.producers.note_marker(marker, self.end_offset(), 0));
        } else if let Some(stamp) = entry.body.stamp() {
            self.producers.note(&stamp.header(self.end_offset()));
        }
        self.entries.push(entry);
    }
}

impl LogView for SimLog {
    fn start_offset(&self) -> i64 {
        self.start_offset
    }

    fn end_offset(&self) -> i64 {
        self.start_offset + self.entries.len() as i64
    }

    fn last_epoch(&self) -> Option<i32> {
        self.epochs.last()
    }

    fn end_of_epoch(&self, epoch: i32) -> EpochEnd {
        let (epoch, end_offset) = self.epochs.end_of(epoch, self.end_offset());
        EpochEnd { epoch, end_offset }
    }
}
