//! Tells the torn tail that a crash leaves, which may be cut, from damage, which may not.

use crc_fast::{CrcAlgorithm, Digest};

use super::cursor::{Extent, SCAN_WINDOW};
use super::error::{Flaw, Result};
use crate::batch::{BadBatch, CHECKED_FROM, HEADER_BYTES, Header};

/// `sound` is the part of the last segment that recovery could read. It met `flaw` right after that.
pub(super) fn is_torn(sound: &Extent, flaw: &Flaw, synced_below: i64) -> Result<bool> {
    let file_size = sound.file.len()?;
    let header = Header::parse(&sound.file.read(sound.size, HEADER_BYTES)?);
    match (flaw, header) {
        (_, Err(BadBatch::Incomplete)) => Ok(true),
        (Flaw::Batch(BadBatch::Incomplete), Ok(header)) => Ok(!is_whole(sound, &header, file_size)?),
        // The checksum does not cover these fields, so the records can be whole.
        (Flaw::Offsets { .. } | Flaw::Epoch(_), Ok(header)) if is_whole(sound, &header, file_size)? => {
            Ok(false)
        }
        // A real power loss can leave any bytes at all where a write had not reached the disk.
        _ if sound.end_offset < synced_below => Ok(false),
        _ => {
            let could_follow = |position: u64, header: &Header| {
                (sound.end_offset..sound.offset_limit()).contains(&header.base_offset)
                    && position + header.size as u64 <= file_size
            };
            let found = find_in_windows(sound, sound.size + 1, |start, window| {
                headers_in(window).any(|(at, header)| could_follow(start + at as u64, &header))
            })?;
            Ok(!found)
        }
    }
}

/// True if a batch's checksum shows that all of it is there, whatever its length field says. The places tried
/// for its end are the file's end and each start of a later batch.
fn is_whole(sound: &Extent, header: &Header, file_size: u64) -> Result<bool> {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    find_in_windows(sound, sound.size + CHECKED_FROM as u64, |start, window| {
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

/// Shows `test` the rest of the file in windows that overlap by a header, until it returns true.
fn find_in_windows(
    extent: &Extent,
    mut start: u64,
    mut test: impl FnMut(u64, &[u8]) -> bool,
) -> Result<bool> {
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
