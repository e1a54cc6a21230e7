//! Batches that have been read and checked, and are left on disk until they are sent.

use std::io;

use super::error::{LogError, LogResult};
use super::file::LazyFile;

/// A range of a segment's file. It can be read without holding the partition's lock.
#[derive(Debug, Clone)]
pub(crate) struct FileRecords {
    file: LazyFile,
    position: u64,
    len: usize,
    checksum: u32,
}

impl FileRecords {
    /// `bytes` are what the file has at `position`.
    pub(super) fn new(file: LazyFile, position: u64, bytes: &[u8]) -> Self {
        FileRecords { file, position, len: bytes.len(), checksum: crc_fast::crc32_iscsi(bytes) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Reads the same bytes again. Fails if that part of the log has been truncated or rewritten since.
    pub fn read(&self) -> LogResult<Vec<u8>> {
        let bytes = self.file.read(self.position, self.len)?;
        if bytes.len() == self.len && crc_fast::crc32_iscsi(&bytes) == self.checksum {
            return Ok(bytes);
        }
        Err(LogError::at(self.file.path())(io::Error::other("it has changed under a reply")))
    }
}
