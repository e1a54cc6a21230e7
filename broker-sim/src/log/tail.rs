//! Distinguishes a torn tail left by a crash, which recovery may truncate, from other corruption, which it
//! must report.

use crc_fast::{CrcAlgorithm, Digest};

use super::cursor::{Extent, SCAN_WINDOW};
use super::error::{Corruption, LogResult};
use crate::batch::{BadBatch, CHECKED_FROM, HEADER_BYTES, Header};

/// `valid` is the part of the last segment that recovery could read, and `corruption` is what it found right
/// after that part.
pub(super) fn is_torn(valid: &Extent, corruption: &Corruption, synced_below: i64) -> LogResult<bool> {
    let file_size = valid.file.len()?;
    let header = Header::parse(&valid.file.read(valid.size, HEADER_BYTES)?);
    match (corruption, header) {
        (_, Err(BadBatch::Incomplete)) => Ok(true),
        (Corruption::Batch(BadBatch::Incomplete), Ok(header)) => Ok(!is_whole(valid, &header, file_size)?),
        // The CRC does not cover the offset and the epoch. If it matches, the batch was written in full and
        // is not torn.
        (Corruption::Offsets { .. } | Corruption::Epoch(_), Ok(header))
            if is_whole(valid, &header, file_size)? =>
        {
            Ok(false)
        }
        // Synced bytes cannot be torn. After them, a real power loss can leave arbitrary bytes.
        _ if valid.end_offset < synced_below => Ok(false),
        _ => {
            let could_follow = |position: u64, header: &Header| {
                (valid.end_offset..valid.offset_limit()).contains(&header.base_offset)
                    && position + header.size as u64 <= file_size
            };
            let found = find_in_windows(valid, valid.size + 1, |start, window| {
                headers_in(window).any(|(at, header)| could_follow(start + at as u64, &header))
            })?;
            Ok(!found)
        }
    }
}

/// True if a batch's CRC shows that it is complete, whatever its length field says. The candidates for its
/// end are the end of the file and the start of each later batch.
fn is_whole(valid: &Extent, header: &Header, file_size: u64) -> LogResult<bool> {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    find_in_windows(valid, valid.size + CHECKED_FROM as u64, |start, window| {
        let step = window.len().min(SCAN_WINDOW);
        let next_batches = headers_in(window).filter(|(_, next)| next.base_offset > header.last_offset());
        let mut digested = 0;
        let mut matches_at = |end: usize| {
            digest.update(&window[digested..end]);
            digested = end;
            digest.finalize() as u32 == header.crc
        };
        next_batches.map(|(at, _)| at).any(&mut matches_at)
            || (matches_at(step) && start + step as u64 == file_size)
    })
}

/// Calls `test` on the rest of the file, in windows that overlap by one header, until it returns true.
fn find_in_windows(
    extent: &Extent,
    mut start: u64,
    mut test: impl FnMut(u64, &[u8]) -> bool,
) -> LogResult<bool> {
    loop {
        let window = extent.file.read(start, SCAN_WINDOW + HEADER_BYTES)?;
        if window.is_empty() {
            return Ok(false);
        }
        if test(start, &window) {
            return Ok(true);
        }
        start += SCAN_WINDOW as u64;
    }
}

/// Each place in a window where the bytes look like a header.
fn headers_in(window: &[u8]) -> impl Iterator<Item = (usize, Header)> {
    (0..window.len().min(SCAN_WINDOW)).filter_map(|at| Some((at, Header::parse(&window[at..]).ok()?)))
}
