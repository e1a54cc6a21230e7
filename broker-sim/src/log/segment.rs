//! One part of a log: a file of batches and its indexes.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::aborted::AbortedList;
use super::cursor::{Cursor, Extent, SCAN_WINDOW, SEEK_WINDOW};
use super::error::{Flaw, LogError, Result};
use super::file::{self, LazyFile};
use super::index::{Index, OffsetEntry, TimeEntry};
use super::{History, LogConfig, names};
use crate::batch::{HEADER_BYTES, Header, NO_TIMESTAMP};

pub(super) struct Segment {
    pub extent: Extent,
    /// `index.interval.bytes`.
    pub index_interval: u64,
    pub aborted: AbortedList,
    offsets: Index<OffsetEntry>,
    times: Index<TimeEntry>,
    /// The first batch with the latest timestamp.
    newest: Option<TimeEntry>,
}

impl Segment {
    /// Opens the files, and makes those that are missing. If the log is not empty, the segment is fit for use
    /// only after [`Self::trust_indexes`] or [`Self::scan`].
    pub fn open(folder: &Path, base_offset: i64, index_interval: u64) -> Result<Self> {
        let create = |extension| LazyFile::create(names::segment_file(folder, base_offset, extension));
        // Recovery takes the log for the sign that a segment exists, so it comes last.
        let offsets = Index::open(create(names::OFFSET_INDEX)?)?;
        let times = Index::open(create(names::TIME_INDEX)?)?;
        let aborted = AbortedList::open(names::segment_file(folder, base_offset, names::ABORTED))?;
        let file = create(names::LOG)?;
        let extent =
            Extent { size: file.len()?, file, base_offset, end_offset: base_offset, has_gaps: false };
        Ok(Segment { extent, index_interval, aborted, offsets, times, newest: None })
    }

    pub fn delete_files(folder: &Path, base_offset: i64) -> Result<()> {
        let remove = |extension| file::remove(&names::segment_file(folder, base_offset, extension));
        names::SEGMENT_FILES.into_iter().try_for_each(remove)
    }

    /// The files of a sealed segment that must reach the disk. An index that did not is found out, and made again.
    pub fn vital_paths(&self) -> [PathBuf; 2] {
        [self.extent.file.path(), self.aborted.path()].map(PathBuf::from)
    }

    pub fn max_timestamp(&self) -> Option<i64> {
        self.newest.map(|newest| newest.timestamp)
    }

    /// What retention goes by: the latest timestamp, or the time of the last write if no record has one.
    pub fn age_mark(&self) -> Result<i64> {
        if let Some(timestamp) = self.max_timestamp() {
            return Ok(timestamp);
        }
        let modified =
            self.extent.file.metadata()?.modified().map_err(LogError::at(self.extent.file.path()))?;
        Ok(modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
    }

    pub fn has_room(&self, header: &Header, config: &LogConfig) -> bool {
        self.extent.size + header.size as u64 <= config.segment_bytes
            && header.last_offset() < self.extent.offset_limit()
            && !self.offsets.is_full(config.segment_index_bytes, 0)
            // Sealing adds one.
            && !self.times.is_full(config.segment_index_bytes, 1)
    }

    pub fn append(&mut self, header: &Header, body: &[u8]) -> Result<()> {
        self.write_indexes_if_due()?;
        let Extent { file, size, .. } = &self.extent;
        // If a part of a batch stays behind, the next write covers it or recovery cuts it.
        file.write(*size, [&header.encode(), body]).inspect_err(|_| drop(file.set_len(*size)))?;
        self.note(header);
        Ok(())
    }

    fn write_indexes_if_due(&mut self) -> Result<()> {
        self.aborted.write_if_due()?;
        self.offsets.write_if_due()?;
        self.times.write_if_due()
    }

    /// Takes in the batch that lies at the end of what the segment knows of its file.
    fn note(&mut self, header: &Header) {
        let position = self.extent.size;
        self.note_time(header);
        if position - self.offsets.last().map_or(0, |entry| entry.position.into()) > self.index_interval {
            self.offsets.push(OffsetEntry { offset: self.relative(header), position: position as u32 });
            self.index_newest();
        }
        self.extent.size += header.size as u64;
        self.extent.end_offset = header.next_offset();
    }

    fn note_time(&mut self, header: &Header) {
        if header.record_count > 0 && header.max_timestamp > self.max_timestamp().unwrap_or(NO_TIMESTAMP) {
            self.newest = Some(TimeEntry { timestamp: header.max_timestamp, offset: self.relative(header) });
        }
    }

    fn index_newest(&mut self) {
        if let Some(newest) = self.newest.filter(|_| self.newest != self.times.last()) {
            self.times.push(newest);
        }
    }

    fn relative(&self, header: &Header) -> u32 {
        (header.last_offset() - self.extent.base_offset) as u32
    }

    fn absolute(&self, offset: u32) -> i64 {
        self.extent.base_offset.saturating_add(offset.into())
    }

    pub fn write_indexes(&mut self) -> Result<()> {
        self.aborted.write_out()?;
        self.offsets.write_out()?;
        self.times.write_out()
    }

    /// Finishes a segment that takes no more batches. `first_open` is where the oldest open transaction starts.
    pub fn seal(&mut self, first_open: Option<i64>) -> Result<()> {
        self.aborted.close(self.extent.end_offset, first_open)?;
        self.seal_indexes()
    }

    pub fn seal_indexes(&mut self) -> Result<()> {
        self.index_newest();
        self.offsets.seal()?;
        self.times.seal()
    }

    /// Checks every batch in the file, and builds the indexes anew. Given the history up to the segment, it
    /// carries that on, and lists the aborted transactions too. After an error the segment holds the batches
    /// before it.
    pub fn scan(&mut self, mut history: Option<&mut History>) -> Result<()> {
        let whole = Extent { end_offset: self.extent.offset_limit(), ..self.extent.clone() };
        self.offsets.clear()?;
        self.times.clear()?;
        if history.is_some() {
            self.aborted.clear()?;
        }
        (self.extent.size, self.extent.end_offset, self.newest) = (0, self.extent.base_offset, None);
        let mut cursor = whole.cursor(SCAN_WINDOW);
        while let Some(batch) = cursor.batch()? {
            let header = batch.header;
            if let Some(history) = &mut history {
                if history.epochs.last() > Some(header.leader_epoch) {
                    return Err(cursor.damage(Flaw::Epoch(header.leader_epoch)));
                }
                self.aborted.push(history.note(&header, batch.body()));
            }
            self.note(&header);
            self.write_indexes_if_due()?;
            cursor.skip(&header);
        }
        Ok(())
    }

    /// Carries the history up to the segment on to its end, and lists the aborted transactions anew.
    pub fn relearn(&mut self, history: &mut History) -> Result<()> {
        self.aborted.clear()?;
        history.learn(&self.extent, |aborted| {
            self.aborted.push(aborted);
            self.aborted.write_if_due()
        })
    }

    /// Takes a sealed segment at the word of its indexes, if their ends agree with the log, and the log ends
    /// where it should.
    pub fn trust_indexes(&mut self, end_offset: i64) -> bool {
        self.extent.end_offset = end_offset;
        let sealed_with = self.times.last();
        matches!(self.read_tail(), Ok(true))
            && self.extent.end_offset == end_offset
            && self.newest == sealed_with
            && self.newest.is_some()
    }

    /// Finds the end offset and the latest timestamp from the last index entries. False if they are wrong,
    /// or later ones are missing.
    fn read_tail(&mut self) -> Result<bool> {
        self.newest = self.times.last();
        let Some(mut cursor) = self.cursor_at(self.offsets.last())? else { return Ok(false) };
        if self.cursor_at_time(self.newest)?.is_none() {
            return Ok(false);
        }
        let indexed_at = cursor.position();
        while let Some(header) = cursor.header()? {
            if cursor.position() - indexed_at > self.index_interval {
                return Ok(false);
            }
            self.note_time(&header);
            cursor.skip(&header);
        }
        self.extent.end_offset = cursor.offset();
        Ok(true)
    }

    /// Drops the batch that holds `offset`, and all after it. The list of aborted transactions is then stale.
    pub fn truncate(&mut self, offset: i64) -> Result<()> {
        let cut = self.seek(offset)?;
        let base_offset = self.extent.base_offset;
        self.extent.file.set_len(cut.position())?;
        self.extent.size = cut.position();
        self.offsets.keep_while(|entry| u64::from(entry.position) < cut.position())?;
        self.times.keep_while(|entry| i64::from(entry.offset) < cut.offset() - base_offset)?;
        if self.read_tail()? { Ok(()) } else { self.scan(None) }
    }

    /// A cursor at the batch that an entry names, or at the start for no entry. `None` if the entry is wrong.
    fn cursor_at(&self, entry: Option<OffsetEntry>) -> Result<Option<Cursor>> {
        let Some(entry) = entry else { return Ok(Some(self.extent.cursor(SEEK_WINDOW))) };
        let position = u64::from(entry.position);
        let header = Header::parse(&self.extent.file.read(position, HEADER_BYTES)?).ok();
        let fits = |header: &Header| {
            header.last_offset() == self.absolute(entry.offset)
                && header.base_offset >= self.extent.base_offset
                && position < self.extent.size
        };
        Ok(header.filter(fits).map(|header| self.extent.cursor_at(position, header.base_offset, SEEK_WINDOW)))
    }

    fn cursor_at_offset(&self, offset: i64) -> Result<Option<Cursor>> {
        let entry = self.offsets.last_where(|entry| self.absolute(entry.offset) <= offset)?;
        let Some(mut cursor) = self.cursor_at(entry)? else { return Ok(None) };
        cursor.skip_until(|_, header| header.last_offset() >= offset)?;
        Ok(Some(cursor))
    }

    fn cursor_at_time(&self, entry: Option<TimeEntry>) -> Result<Option<Cursor>> {
        let Some(entry) = entry else { return self.cursor_at(None) };
        let offset = self.absolute(entry.offset);
        let Some(mut cursor) = self.cursor_at_offset(offset)? else { return Ok(None) };
        let fits = |header: Header| (header.last_offset(), header.max_timestamp) == (offset, entry.timestamp);
        Ok(cursor.header()?.is_some_and(fits).then_some(cursor))
    }

    /// Runs a lookup, and if an index misleads it, runs it again with new indexes.
    fn look_up(&mut self, lookup: impl Fn(&Self) -> Result<Option<Cursor>>) -> Result<Cursor> {
        if let Some(cursor) = lookup(self)? {
            return Ok(cursor);
        }
        // It may be the log that is wrong. Then the old indexes are the only way to what lies past the damage.
        let mut cursor = self.extent.cursor(SCAN_WINDOW);
        while let Some(header) = cursor.batch()?.map(|batch| batch.header) {
            cursor.skip(&header);
        }
        tracing::warn!(file = %self.extent.file.path().display(), "rebuilding the segment's damaged indexes");
        let was_sealed = self.newest == self.times.last();
        self.scan(None)?;
        if was_sealed {
            self.seal_indexes()?;
        }
        Ok(lookup(self)?.unwrap_or_else(|| self.extent.cursor(SEEK_WINDOW)))
    }

    /// A cursor at the first batch that ends at or after `offset`.
    pub fn seek(&mut self, offset: i64) -> Result<Cursor> {
        self.look_up(|segment| segment.cursor_at_offset(offset))
    }

    /// A cursor that has no record as late as `timestamp` before it.
    pub fn seek_time(&mut self, timestamp: i64) -> Result<Cursor> {
        self.look_up(|segment| {
            segment.cursor_at_time(segment.times.last_where(|entry| entry.timestamp < timestamp)?)
        })
    }

    /// Where the last batch ends that lies wholly below both an offset and a position. If damage hides that,
    /// it is the position itself, and the read will find the damage.
    pub fn boundary(&self, offset: i64, position: u64) -> Result<u64> {
        if offset >= self.extent.end_offset && position >= self.extent.size {
            return Ok(self.extent.size);
        }
        let is_before = |entry: OffsetEntry| {
            self.absolute(entry.offset) < offset && u64::from(entry.position) <= position
        };
        let is_past =
            |at, header: &Header| header.last_offset() >= offset || at + header.size as u64 > position;
        let found = self.cursor_at(self.offsets.last_where(is_before)?)?;
        let found = found.and_then(|mut cursor| cursor.skip_until(is_past).ok().map(|_| cursor.position()));
        Ok(found.unwrap_or(position.min(self.extent.size)))
    }
}
