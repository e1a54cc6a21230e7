//! Lends large buffers to chunks, and takes them back.
//!
//! The allocator returns such memory to the system once it is freed, and touching it afresh costs more than the copy.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator reuses smaller ones by itself.
const LEAST_BYTES: usize = 64 << 10;

/// Room for the records of two fetches of the default size.
const MOST_SPARE_BYTES: usize = 8 << 20;

/// A spare that nobody has wanted for this long is freed.
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Buffers(Arc<Mutex<FreeBuffers>>);

/// Each with the time of its return, oldest first.
type FreeBuffers = VecDeque<(Vec<u8>, Instant)>;

struct Lent {
    buffer: Vec<u8>,
    lender: Weak<Mutex<FreeBuffers>>,
}

impl Buffers {
    /// An empty buffer with room for `bytes`, and at most an eighth more.
    pub(super) fn take(&self, bytes: usize) -> Vec<u8> {
        if bytes < LEAST_BYTES {
            return Vec::with_capacity(bytes);
        }
        let mut spares = self.0.lock();
        let fit =
            spares.iter().rposition(|(spare, _)| (bytes..=bytes + bytes / 8).contains(&spare.capacity()));
        fit.and_then(|at| spares.remove(at)).map_or_else(|| Vec::with_capacity(bytes), |(spare, _)| spare)
    }

    /// The buffer comes back once the result and all of its slices are gone.
    pub(super) fn lend(&self, buffer: Vec<u8>) -> Bytes {
        if (LEAST_BYTES..=MOST_SPARE_BYTES).contains(&buffer.capacity()) {
            Bytes::from_owner(Lent { buffer, lender: Arc::downgrade(&self.0) })
        } else {
            buffer.into()
        }
    }

    pub(super) fn free_unwanted(&self, now: Instant) {
        self.0.lock().retain(|(_, since)| now.saturating_duration_since(*since) < LONGEST_REST);
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(lender) = self.lender.upgrade() else { return };
        self.buffer.clear();
        let mut spares = lender.lock();
        spares.push_back((std::mem::take(&mut self.buffer), Instant::now()));
        let mut bytes: usize = spares.iter().map(|(spare, _)| spare.capacity()).sum();
        while bytes > MOST_SPARE_BYTES
            && let Some((oldest, _)) = spares.pop_front()
        {
            bytes -= oldest.capacity();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn lend(buffers: &Buffers, bytes: usize) -> Bytes {
        let mut buffer = buffers.take(bytes);
        assert!(buffer.is_empty());
        buffer.resize(bytes, 7);
        buffers.lend(buffer)
    }

    fn spares(buffers: &Buffers) -> usize {
        buffers.0.lock().len()
    }

    #[test]
    fn a_buffer_comes_back_with_its_last_slice_and_serves_a_chunk_of_about_its_size() {
        let buffers = Buffers::default();
        let slice = lend(&buffers, MIB).slice(..1);
        assert_eq!(spares(&buffers), 0);
        drop(slice);

        assert_eq!([MIB + 1, MIB / 2].map(|bytes| buffers.take(bytes).capacity()), [MIB + 1, MIB / 2]);
        let again = lend(&buffers, MIB - 1000);
        assert_eq!((again.len(), spares(&buffers)), (MIB - 1000, 0));
    }

    #[test]
    fn spares_are_few_and_do_not_stay() {
        let buffers = Buffers::default();
        drop([MIB; 20].map(|bytes| lend(&buffers, bytes)));
        assert_eq!(spares(&buffers), MOST_SPARE_BYTES / MIB);
        buffers.free_unwanted(Instant::now() + LONGEST_REST);
        assert_eq!(spares(&buffers), 0);
    }
}
