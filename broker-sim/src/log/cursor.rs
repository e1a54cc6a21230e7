//! Walks through the batches of a segment's file, and finds any damage on the way.

use bytes::Bytes;

use super::Epochs;
use super::error::{Corruption, LogError, LogResult};
use super::file::LazyFile;
use crate::batch::{BadBatch, Batch, HEADER_BYTES, Header};

/// Enough to get from one index entry to the next at the default interval.
pub(super) const SEEK_WINDOW: usize = 4096 + HEADER_BYTES;
pub(super) const SCAN_WINDOW: usize = 256 * 1024;

/// A segment's file and its bounds. A clone can be read without holding the partition's lock.
#[derive(Debug, Clone)]
pub(super) struct Extent {
    pub file: LazyFile,
    pub base_offset: i64,
    /// One past the last batch's last offset, and so the next segment's base offset.
    pub end_offset: i64,
    pub size: u64,
    /// True if compaction, on this replica or on a leader, may have left offset gaps between batches.
    pub has_gaps: bool,
}

impl Extent {
    pub fn cursor(&self, window: usize) -> Cursor {
        self.cursor_at(0, self.base_offset, window)
    }

    /// A cursor at a batch that is known to start with `offset`.
    pub fn cursor_at(&self, position: u64, offset: i64, window: usize) -> Cursor {
        Cursor {
            extent: self.clone(),
            position,
            offset,
            window,
            buffer: Vec::new(),
            buffer_position: position,
        }
    }

    /// One past the highest offset that an index entry can hold, since its relative offset has 31 bits.
    pub fn offset_limit(&self) -> i64 {
        self.base_offset.saturating_add(1 << 31)
    }

    pub fn damage(&self, position: u64, corruption: impl Into<Corruption>) -> LogError {
        LogError::Damaged { path: self.file.path().to_owned(), position, corruption: corruption.into() }
    }
}

pub(super) struct Cursor {
    extent: Extent,
    position: u64,
    /// The offset that should come next.
    offset: i64,
    /// How much to read at a time.
    window: usize,
    buffer: Vec<u8>,
    buffer_position: u64,
}

impl Cursor {
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn offset(&self) -> i64 {
        self.offset
    }

    pub fn damage(&self, corruption: impl Into<Corruption>) -> LogError {
        self.extent.damage(self.position, corruption)
    }

    /// The `len` bytes at the cursor, or as many as there are.
    fn peek(&mut self, len: usize) -> LogResult<&[u8]> {
        let left = self.extent.size.saturating_sub(self.position) as usize;
        let mut start = (self.position - self.buffer_position) as usize;
        if start + len.min(left) > self.buffer.len() {
            self.buffer = self.extent.file.read(self.position, len.max(self.window).min(left))?;
            (self.buffer_position, start) = (self.position, 0);
        }
        Ok(&self.buffer[start..self.buffer.len().min(start + len)])
    }

    /// The header at the cursor, or `None` at the end. It checks the fields that the checksum leaves out.
    pub fn header(&mut self) -> LogResult<Option<Header>> {
        if self.position >= self.extent.size {
            return Ok(None);
        }
        let header = Header::parse(self.peek(HEADER_BYTES)?).map_err(|bad| self.damage(bad))?;
        let (first, last, expected) = (header.base_offset, header.last_offset(), self.offset);
        let follows = first == expected || (first > expected && self.extent.has_gaps);
        if !follows || last < first || last >= self.extent.end_offset {
            return Err(self.damage(Corruption::Offsets { first, last, expected }));
        }
        if header.size as u64 > self.extent.size - self.position {
            return Err(self.damage(BadBatch::Incomplete));
        }
        Ok(Some(header))
    }

    /// The whole batch at the cursor, with its checksum checked, or `None` at the end.
    pub fn batch(&mut self) -> LogResult<Option<Batch<'_>>> {
        let Some(header) = self.header()? else { return Ok(None) };
        let checked = Batch::parse(self.peek(header.size)?).and_then(|batch| batch.check_crc());
        checked.map_err(|bad| self.damage(bad))?;
        Ok(Some(Batch { header, bytes: self.peek(header.size)? }))
    }

    /// Moves past the batch at the cursor, which has this header.
    pub fn skip(&mut self, header: &Header) {
        self.position += header.size as u64;
        self.offset = header.next_offset();
    }

    /// Moves to the first batch for which `stop` is true, given its position, and returns its header.
    pub fn skip_until(&mut self, mut stop: impl FnMut(u64, &Header) -> bool) -> LogResult<Option<Header>> {
        while let Some(header) = self.header()? {
            if stop(self.position, &header) {
                return Ok(Some(header));
            }
            self.skip(&header);
        }
        Ok(None)
    }

    /// Reads up to file position `end` in one read. Returns the valid batches below offset `below`, and the
    /// offset after them. Damage is an error only if it is in the first batch.
    pub fn take_until(mut self, end: u64, below: i64, epochs: &Epochs) -> LogResult<(Bytes, i64)> {
        let start = self.position;
        (self.extent.size, self.window) = (end, (end - start) as usize);
        (self.buffer, self.buffer_position) = (self.extent.file.read(start, self.window)?, start);
        if self.buffer.len() < self.window {
            return Err(self.extent.damage(start + self.buffer.len() as u64, BadBatch::Incomplete));
        }
        let error = loop {
            match self.batch().map(|batch| batch.map(|batch| batch.header)) {
                Ok(Some(header)) if header.last_offset() < below => {
                    if epochs.at(header.last_offset()).is_some_and(|epoch| epoch != header.leader_epoch) {
                        break Some(self.damage(Corruption::Epoch(header.leader_epoch)));
                    }
                    self.skip(&header);
                }
                end => break end.err(),
            }
        };
        match error {
            Some(error) if self.position == start => Err(error),
            _ => {
                self.buffer.truncate((self.position - start) as usize);
                Ok((self.buffer.into(), self.offset))
            }
        }
    }
}
