//! The aborted transactions whose markers lie in one segment.
//!
//! A lost entry would make aborted records look committed, and nothing in the log would reveal it. So, unlike
//! in Kafka's `.txnindex`, each entry has a checksum, and a sealed segment's list ends with a closing entry.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use super::AbortedTxn;
use super::error::{Corruption, LogError, LogResult};
use super::file::LazyFile;
use super::index::{Entry, Index};

/// The producer id of the closing entry, whose marker offset is the segment's end.
const CLOSING: i64 = -1;
const FIELD_BYTES: usize = 32;

/// `None` is an entry that is damaged.
impl Entry for Option<AbortedTxn> {
    const BYTES: usize = FIELD_BYTES + size_of::<u32>();

    fn decode(mut bytes: &[u8]) -> Self {
        let crc = crc_fast::crc32_iscsi(&bytes[..FIELD_BYTES]);
        let [producer_id, first_offset, marker_offset, stable_offset] = [(); 4].map(|()| bytes.get_i64());
        (bytes.get_u32() == crc).then_some(AbortedTxn {
            producer_id,
            first_offset,
            marker_offset,
            stable_offset,
        })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        if let Some(AbortedTxn { producer_id, first_offset, marker_offset, stable_offset }) = *self {
            let fields = [producer_id, first_offset, marker_offset, stable_offset].map(i64::to_be_bytes);
            out.put_slice(fields.as_flattened());
            out.put_u32(crc_fast::crc32_iscsi(fields.as_flattened()));
        }
    }
}

pub(super) struct AbortedList(Index<Option<AbortedTxn>>);

impl AbortedList {
    /// The file is made when there is something to write.
    pub fn open(path: PathBuf) -> LogResult<Self> {
        Ok(AbortedList(Index::open(LazyFile::optional(path))?))
    }

    pub fn path(&self) -> &Path {
        self.0.file().path()
    }

    pub fn push(&mut self, aborted: Option<AbortedTxn>) {
        if aborted.is_some() {
            self.0.push(aborted);
        }
    }

    pub fn clear(&mut self) -> LogResult<()> {
        self.0.clear()
    }

    pub fn write_if_due(&mut self) -> LogResult<()> {
        self.0.write_if_due()
    }

    pub fn write_out(&mut self) -> LogResult<()> {
        self.0.write_out()
    }

    /// Adds the closing entry. `first_open` is the first offset of the oldest transaction that is open at the
    /// segment's end.
    pub fn close(&mut self, end_offset: i64, first_open: Option<i64>) -> LogResult<()> {
        let stable_offset = first_open.unwrap_or(end_offset);
        self.push(Some(AbortedTxn {
            producer_id: CLOSING,
            first_offset: i64::MAX,
            marker_offset: end_offset,
            stable_offset,
        }));
        self.0.seal()
    }

    pub fn is_closed_at(&self, end_offset: i64) -> bool {
        self.0
            .last()
            .flatten()
            .is_some_and(|last| (last.producer_id, last.marker_offset) == (CLOSING, end_offset))
    }

    /// Adds the transactions that overlap the offsets. Returns true if no later segment can have one.
    pub fn collect(&self, from: i64, below: i64, found: &mut Vec<AbortedTxn>) -> LogResult<bool> {
        // Treat a damaged entry as not before `from`, so that the search cannot skip an entry that matters.
        let mut at = self.0.count_where(|entry| entry.is_some_and(|entry| entry.marker_offset < from))?;
        while let run @ [_, ..] = &self.0.run_from(at)?[..] {
            for entry in run {
                let position = (at * <Option<AbortedTxn>>::BYTES) as u64;
                let damage = || LogError::Damaged {
                    path: self.path().to_owned(),
                    position,
                    corruption: Corruption::Aborted,
                };
                let entry = entry.ok_or_else(damage)?;
                found.extend((entry.first_offset < below).then_some(entry));
                if entry.stable_offset >= below {
                    return Ok(true);
                }
                at += 1;
            }
        }
        Ok(false)
    }
}
