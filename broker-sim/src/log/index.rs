//! The sparse offset and time indexes, in Kafka's formats. They are searched on disk, so that memory does not
//! grow with the log.

use bytes::{Buf, BufMut};

use super::error::LogResult;
use super::file::LazyFile;

/// Entries are written to the file in runs of this many, which saves two writes per batch. Recovery rebuilds
/// the active segment's indexes, so a crash may lose the unwritten entries.
const RUN: usize = 64;
/// How many entries stay in memory after they are written, for readers at the end of the log. It is small
/// because every replica keeps them.
const KEPT: usize = 8;
/// A search reads its last this many entries in one call, which costs about as much as reading one entry.
const SEARCHED_IN_MEMORY: usize = 512;

pub(super) trait Entry: Copy {
    const BYTES: usize;

    fn decode(bytes: &[u8]) -> Self;

    fn encode(&self, out: &mut Vec<u8>);
}

/// The batch at `position` ends with `offset`, which is relative to the segment's base offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct OffsetEntry {
    pub offset: u32,
    pub position: u32,
}

impl Entry for OffsetEntry {
    const BYTES: usize = 8;

    fn decode(mut bytes: &[u8]) -> Self {
        OffsetEntry { offset: bytes.get_u32(), position: bytes.get_u32() }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.offset);
        out.put_u32(self.position);
    }
}

/// The batch that ends with `offset` has the maximum timestamp `timestamp`, and every earlier batch in the
/// segment is older.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TimeEntry {
    pub timestamp: i64,
    pub offset: u32,
}

impl Entry for TimeEntry {
    const BYTES: usize = 12;

    fn decode(mut bytes: &[u8]) -> Self {
        TimeEntry { timestamp: bytes.get_i64(), offset: bytes.get_u32() }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.timestamp);
        out.put_u32(self.offset);
    }
}

pub(super) struct Index<E> {
    file: LazyFile,
    len: usize,
    written: usize,
    /// The last entries, including all that are not yet written. Readers at the end of the log need no others.
    recent: Vec<E>,
}

impl<E: Entry> Index<E> {
    /// An index with the entries that are in `file`.
    pub fn open(file: LazyFile) -> LogResult<Self> {
        let bytes = file.len()? as usize;
        let len = bytes / E::BYTES;
        let mut index = Index { file, len, written: len, recent: Vec::new() };
        if bytes > 0 {
            index.truncate(len)?;
        }
        Ok(index)
    }

    pub fn file(&self) -> &LazyFile {
        &self.file
    }

    pub fn last(&self) -> Option<E> {
        self.recent.last().copied()
    }

    /// True if the index would fill a file of `max_bytes` after `spare` more entries.
    pub fn is_full(&self, max_bytes: u64, spare: usize) -> bool {
        self.len + spare >= max_bytes as usize / E::BYTES
    }

    pub fn push(&mut self, entry: E) {
        self.recent.push(entry);
        self.len += 1;
    }

    fn get(&self, at: usize) -> LogResult<E> {
        match at.checked_sub(self.len - self.recent.len()) {
            Some(at) => Ok(self.recent[at]),
            None => Ok(self.read(at, 1)?[0]),
        }
    }

    /// Some of the entries from `at` on. Empty at the end.
    pub fn run_from(&self, at: usize) -> LogResult<Vec<E>> {
        let first_recent = self.len - self.recent.len();
        match at.checked_sub(first_recent) {
            Some(at) => Ok(self.recent[at..].to_vec()),
            None => self.read(at, RUN.min(first_recent - at)),
        }
    }

    fn read(&self, at: usize, count: usize) -> LogResult<Vec<E>> {
        let mut bytes = self.file.read((at * E::BYTES) as u64, count * E::BYTES)?;
        // If the file is too short, the missing entries read as zeros, and the caller detects that they are
        // wrong.
        bytes.resize(count * E::BYTES, 0);
        Ok(bytes.chunks_exact(E::BYTES).map(E::decode).collect())
    }

    /// How many entries come before the first for which `is_before` is false, by binary search.
    pub fn count_where(&self, is_before: impl Fn(E) -> bool) -> LogResult<usize> {
        let first_recent = self.len - self.recent.len();
        let (mut low, mut high) = match self.recent.first() {
            Some(&entry) if is_before(entry) => (first_recent + 1, self.len),
            _ => (0, first_recent),
        };
        while low < high {
            if high - low <= SEARCHED_IN_MEMORY && high <= first_recent {
                return Ok(low + self.read(low, high - low)?.partition_point(|&entry| is_before(entry)));
            }
            let middle = low.midpoint(high);
            if is_before(self.get(middle)?) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    pub fn last_where(&self, is_before: impl Fn(E) -> bool) -> LogResult<Option<E>> {
        self.count_where(is_before)?.checked_sub(1).map(|at| self.get(at)).transpose()
    }

    pub fn keep_while(&mut self, is_before: impl Fn(E) -> bool) -> LogResult<()> {
        self.write_out()?;
        self.truncate(self.count_where(is_before)?)
    }

    pub fn clear(&mut self) -> LogResult<()> {
        if self.len > 0 { self.truncate(0) } else { Ok(()) }
    }

    fn truncate(&mut self, len: usize) -> LogResult<()> {
        let last = len.checked_sub(1).map(|at| self.get(at)).transpose()?;
        let bytes = (len * E::BYTES) as u64;
        if self.file.len()? != bytes {
            self.file.set_len(bytes)?;
        }
        (self.len, self.written, self.recent) = (len, len, last.into_iter().collect());
        Ok(())
    }

    pub fn write_if_due(&mut self) -> LogResult<()> {
        if self.len - self.written >= RUN { self.write_out() } else { Ok(()) }
    }

    pub fn write_out(&mut self) -> LogResult<()> {
        if self.written < self.len {
            let unwritten = &self.recent[self.recent.len() - (self.len - self.written)..];
            let mut bytes = Vec::with_capacity(unwritten.len() * E::BYTES);
            unwritten.iter().for_each(|entry| entry.encode(&mut bytes));
            self.file.write((self.written * E::BYTES) as u64, [&bytes])?;
            self.written = self.len;
            self.recent.drain(..self.recent.len().saturating_sub(KEPT));
        }
        Ok(())
    }

    /// Writes the entries, and frees their memory.
    pub fn seal(&mut self) -> LogResult<()> {
        self.write_out()?;
        self.recent = self.last().into_iter().collect();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_grows_slowly_keeps_little_in_memory_and_finds_every_entry() {
        let folder = tempfile::TempDir::new().unwrap();
        let mut index = Index::open(LazyFile::optional(folder.path().join("index"))).unwrap();
        let entry = |offset| OffsetEntry { offset, position: offset * 10 };
        for offset in 0..1000 {
            index.push(entry(offset));
            index.write_out().unwrap();
        }
        assert!(index.recent.capacity() < RUN, "it has room for {} entries", index.recent.capacity());
        for offset in 0..1000 {
            assert_eq!(index.last_where(|it| it.offset <= offset).unwrap(), Some(entry(offset)));
        }
    }
}
