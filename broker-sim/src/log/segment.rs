//! One part of a log: a file of batches and its indexes.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::aborted::AbortedList;
use super::cursor::{Cursor, Extent, SCAN_WINDOW, SEEK_WINDOW};
use super::error::{Corruption, LogError, LogResult};
use super::file::{self, LazyFile};
use super::index::{Index, OffsetEntry, TimeEntry};
use super::{LogConfig, LogHistory, names};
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
    /// Opens the segment's files, and creates those that are missing. If the `.log` file is not empty, call
    /// [`Self::trust_indexes`] or [`Self::scan`] before using the segment.
    pub fn open(folder: &Path, base_offset: i64, index_interval: u64) -> LogResult<Self> {
        let create = |extension| LazyFile::create(names::segment_file(folder, base_offset, extension));
        // Create the `.log` file last, because recovery takes it as the sign that a segment exists.
        let offsets = Index::open(create(names::OFFSET_INDEX)?)?;
        let times = Index::open(create(names::TIME_INDEX)?)?;
        let aborted = AbortedList::open(names::segment_file(folder, base_offset, names::ABORTED))?;
        let file = create(names::LOG)?;
        let extent =
            Extent { size: file.len()?, file, base_offset, end_offset: base_offset, has_gaps: false };
        Ok(Segment { extent, index_interval, aborted, offsets, times, newest: None })
    }

    pub fn delete_files(folder: &Path, base_offset: i64) -> LogResult<()> {
        let remove = |extension| file::remove(&names::segment_file(folder, base_offset, extension));
        names::SEGMENT_FILES.into_iter().try_for_each(remove)
    }

    /// The files of a sealed segment that must be synced. The indexes need not be: a bad one is detected and
    /// rebuilt.
    pub fn paths_to_sync(&self) -> [PathBuf; 2] {
        [self.extent.file.path(), self.aborted.path()].map(PathBuf::from)
    }

    pub fn max_timestamp(&self) -> Option<i64> {
        self.newest.map(|newest| newest.timestamp)
    }

    /// The timestamp that retention uses: the latest record timestamp, or the file's modification time if no
    /// record has one.
    pub fn retention_timestamp(&self) -> LogResult<i64> {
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
            // Sealing the segment adds one more time index entry.
            && !self.times.is_full(config.segment_index_bytes, 1)
    }

    pub fn append(&mut self, header: &Header, body: &[u8]) -> LogResult<()> {
        self.write_indexes_if_due()?;
        let Extent { file, size, .. } = &self.extent;
        // If the truncation fails too, the next write overwrites the partial batch, or recovery removes it.
        file.write(*size, [&header.encode(), body]).inspect_err(|_| drop(file.set_len(*size)))?;
        self.note(header);
        Ok(())
    }

    fn write_indexes_if_due(&mut self) -> LogResult<()> {
        self.aborted.write_if_due()?;
        self.offsets.write_if_due()?;
        self.times.write_if_due()
    }

    /// Indexes the batch at the segment's current end, and moves the end past it.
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

    pub fn write_indexes(&mut self) -> LogResult<()> {
        self.aborted.write_out()?;
        self.offsets.write_out()?;
        self.times.write_out()
    }

    /// Finishes a segment that takes no more batches. `first_open` is where the oldest open transaction starts.
    pub fn seal(&mut self, first_open: Option<i64>) -> LogResult<()> {
        self.aborted.close(self.extent.end_offset, first_open)?;
        self.seal_indexes()
    }

    pub fn seal_indexes(&mut self) -> LogResult<()> {
        self.index_newest();
        self.offsets.seal()?;
        self.times.seal()
    }

    /// Validates every batch in the file, and rebuilds the indexes. If `history` is given, as of the
    /// segment's start, it is advanced too, and the list of aborted transactions is rebuilt. After an error,
    /// the segment holds the batches before the bad one.
    pub fn scan(&mut self, mut history: Option<&mut LogHistory>) -> LogResult<()> {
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
                    return Err(cursor.damage(Corruption::Epoch(header.leader_epoch)));
                }
                self.aborted.push(history.note(&header, batch.body()));
            }
            self.note(&header);
            self.write_indexes_if_due()?;
            cursor.skip(&header);
        }
        Ok(())
    }

    /// Advances `history` from the segment's start to its end, and rebuilds the list of aborted transactions.
    pub fn rebuild_history(&mut self, history: &mut LogHistory) -> LogResult<()> {
        self.aborted.clear()?;
        history.replay_segment(&self.extent, |aborted| {
            self.aborted.push(aborted);
            self.aborted.write_if_due()
        })
    }

    /// Accepts a sealed segment's indexes without a full scan, if their last entries match the `.log` file
    /// and the file ends at `end_offset`. Returns whether it did.
    pub fn trust_indexes(&mut self, end_offset: i64) -> bool {
        self.extent.end_offset = end_offset;
        let sealed_with = self.times.last();
        matches!(self.read_tail(), Ok(true))
            && self.extent.end_offset == end_offset
            && self.newest == sealed_with
            && self.newest.is_some()
    }

    /// Finds the end offset and the latest timestamp, starting from the last index entries. Returns false if
    /// those entries are wrong, or if later entries are missing.
    fn read_tail(&mut self) -> LogResult<bool> {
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
    pub fn truncate(&mut self, offset: i64) -> LogResult<()> {
        let cut = self.seek(offset)?;
        let base_offset = self.extent.base_offset;
        self.extent.file.set_len(cut.position())?;
        self.extent.size = cut.position();
        self.offsets.keep_while(|entry| u64::from(entry.position) < cut.position())?;
        self.times.keep_while(|entry| i64::from(entry.offset) < cut.offset() - base_offset)?;
        if self.read_tail()? { Ok(()) } else { self.scan(None) }
    }

    /// A cursor at the batch that an entry names, or at the start for no entry. `None` if the entry is wrong.
    fn cursor_at(&self, entry: Option<OffsetEntry>) -> LogResult<Option<Cursor>> {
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

    fn cursor_at_offset(&self, offset: i64) -> LogResult<Option<Cursor>> {
        let entry = self.offsets.last_where(|entry| self.absolute(entry.offset) <= offset)?;
        let Some(mut cursor) = self.cursor_at(entry)? else { return Ok(None) };
        cursor.skip_until(|_, header| header.last_offset() >= offset)?;
        Ok(Some(cursor))
    }

    fn cursor_at_time(&self, entry: Option<TimeEntry>) -> LogResult<Option<Cursor>> {
        let Some(entry) = entry else { return self.cursor_at(None) };
        let offset = self.absolute(entry.offset);
        let Some(mut cursor) = self.cursor_at_offset(offset)? else { return Ok(None) };
        let fits = |header: Header| (header.last_offset(), header.max_timestamp) == (offset, entry.timestamp);
        Ok(cursor.header()?.is_some_and(fits).then_some(cursor))
    }

    /// Runs an index lookup. If an index entry turns out to be wrong, it rebuilds the indexes and runs the
    /// lookup again.
    fn look_up(&mut self, lookup: impl Fn(&Self) -> LogResult<Option<Cursor>>) -> LogResult<Cursor> {
        if let Some(cursor) = lookup(self)? {
            return Ok(cursor);
        }
        // Validate the `.log` file first. If it is the one that is damaged, keep the old indexes, which are
        // the only way to reach the batches after the damage.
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
    pub fn seek(&mut self, offset: i64) -> LogResult<Cursor> {
        self.look_up(|segment| segment.cursor_at_offset(offset))
    }

    /// A cursor before which every record is older than `timestamp`.
    pub fn seek_time(&mut self, timestamp: i64) -> LogResult<Cursor> {
        self.look_up(|segment| {
            segment.cursor_at_time(segment.times.last_where(|entry| entry.timestamp < timestamp)?)
        })
    }

    /// The file position after the last batch that is wholly below both `offset` and `position`. If damage
    /// prevents finding it, this returns `position`, and the read then reports the damage.
    pub fn boundary(&self, offset: i64, position: u64) -> LogResult<u64> {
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
