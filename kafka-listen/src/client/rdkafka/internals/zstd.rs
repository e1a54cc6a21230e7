//! Limits what the zstd batches of one fetch response unpack to.
//!
//! librdkafka unpacks a whole response at once, and zstd can swell a batch many thousand times. A fetch size that suited
//! the records so far is no protection when the next ones compress better, and librdkafka calls nothing of ours between
//! two batches. zstd does: it reports each frame to two tracing functions, if the program defines them. Once a response
//! has reached its limit, these functions make its remaining frames fail. librdkafka keeps the records before the
//! failure, queues an error, and fetches the rest again after `fetch.error.backoff.ms`.
//!
//! It relies on that behaviour of both libraries to keep memory bounded. zstd calls the functions only on platforms with
//! weak symbols, such as Linux, and not on macOS or Windows. Tests: those below, and
//! `memory::records_that_suddenly_compress_well` in `tests/chaos`.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_ulonglong};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use zstd_sys::{ZSTD_DCtx, ZSTD_DCtx_setParameter, ZSTD_dParameter};

/// The versions of zstd that are taken to have the layout of [`Trace`].
const KNOWN_VERSIONS: Range<c_uint> = 10_500..20_000;

/// `ZSTD_d_format` and `ZSTD_f_zstd1_magicless`. A context in that format refuses every ordinary frame.
const FORMAT: ZSTD_dParameter = ZSTD_dParameter::ZSTD_d_experimentalParam1;
const NO_MAGIC_NUMBER: c_int = 1;

thread_local! {
    /// The response that this thread is unpacking. It is `None` on all threads but a consumer's connection threads.
    static RESPONSE: RefCell<Option<UnpackingResponse>> = const { RefCell::new(None) };
}

pub(crate) struct ZstdLimit {
    most_unpacked_bytes: AtomicUsize,
    /// The smallest fetch size that recent responses have called for.
    fetch_size: AtomicUsize,
    /// Responses that have been cut short, and those of them that librdkafka is known to have finished with.
    cuts_begun: AtomicU64,
    cuts_finished: AtomicU64,
}

struct UnpackingResponse {
    limit: Arc<ZstdLimit>,
    asked_bytes: usize,
    wire_bytes: usize,
    /// The sizes of the frames so far.
    packed_bytes: usize,
    unpacked_bytes: usize,
    is_cut: bool,
}

/// Tells the errors that cut responses cause in one partition from those of corrupt batches. A cut causes at most one.
#[derive(Default, Clone, Copy)]
pub(crate) struct CutsSeen(u64);

impl Default for ZstdLimit {
    fn default() -> Self {
        // Only weak references name the tracing functions, which would not make the linker include them.
        std::hint::black_box((
            ZSTD_trace_decompress_begin as *const (),
            ZSTD_trace_decompress_end as *const (),
        ));
        Self {
            most_unpacked_bytes: usize::MAX.into(),
            fetch_size: usize::MAX.into(),
            cuts_begun: 0.into(),
            cuts_finished: 0.into(),
        }
    }
}

impl ZstdLimit {
    pub(crate) fn set(&self, most_unpacked_bytes: usize) {
        self.most_unpacked_bytes.store(most_unpacked_bytes, SeqCst);
    }

    /// The fetch size at which the responses since the last call would have unpacked to half of the limit.
    pub(crate) fn take_fetch_size(&self) -> usize {
        self.fetch_size.swap(usize::MAX, SeqCst)
    }

    /// Applies the limit to the response that this thread is about to unpack.
    pub(crate) fn start_response(self: &Arc<Self>, asked_bytes: usize, wire_bytes: usize) {
        Self::finish_response();
        let limit = Arc::clone(self);
        let response = UnpackingResponse {
            limit,
            asked_bytes,
            wire_bytes,
            packed_bytes: 0,
            unpacked_bytes: 0,
            is_cut: false,
        };
        RESPONSE.set(Some(response));
    }

    pub(crate) fn finish_response() {
        if let Some(response) = RESPONSE.take().filter(|response| response.is_cut) {
            response.limit.cuts_finished.fetch_add(1, SeqCst);
        }
    }

    /// The cuts whose errors are in the partitions' queues by now.
    pub(crate) fn finished_cuts(&self) -> CutsSeen {
        CutsSeen(self.cuts_finished.load(SeqCst))
    }
}

impl CutsSeen {
    /// Whether a cut can account for one more error. A corrupt batch fails at each fetch, and so uses the cuts up.
    pub(crate) fn explains_error(&mut self, limit: &ZstdLimit) -> bool {
        let is_explained = self.0 < limit.cuts_begun.load(SeqCst);
        self.0 += u64::from(is_explained);
        is_explained
    }

    /// Notes that the queue has been emptied since `finished` was read.
    pub(crate) fn catch_up(&mut self, finished: Self) {
        self.0 = self.0.max(finished.0);
    }
}

impl UnpackingResponse {
    /// Whether the next frame may be unpacked.
    fn admits_frame(&mut self) -> bool {
        // A response exceeds the size that was asked for only if it is a single batch, which may have several frames.
        let is_single_batch = self.packed_bytes >= self.asked_bytes;
        if self.unpacked_bytes < self.limit.most_unpacked_bytes.load(SeqCst) || is_single_batch {
            return true;
        }
        if !std::mem::replace(&mut self.is_cut, true) {
            self.limit.cuts_begun.fetch_add(1, SeqCst);
            self.call_for_size(self.packed_bytes);
        }
        false
    }

    fn add_frame(&mut self, packed_bytes: usize, unpacked_bytes: usize) {
        self.packed_bytes += packed_bytes;
        self.unpacked_bytes += unpacked_bytes;
        // A few such records must not shrink the fetches of other partitions, however well they compress.
        if self.unpacked_bytes > self.limit.most_unpacked_bytes.load(SeqCst) / 4 {
            self.call_for_size(self.wire_bytes.min(self.asked_bytes.max(self.packed_bytes)));
        }
    }

    /// `wire_bytes` is the part of the response that has turned into the unpacked bytes.
    fn call_for_size(&self, wire_bytes: usize) {
        let wanted = self.limit.most_unpacked_bytes.load(SeqCst) / 2;
        let size = wire_bytes as f64 * wanted as f64 / self.unpacked_bytes as f64;
        self.limit.fetch_size.fetch_min((size as usize).max(1), SeqCst);
    }
}

/// The start of `ZSTD_Trace` in zstd_trace.h.
#[repr(C)]
struct Trace {
    version: c_uint,
    streaming: c_int,
    dictionary_id: c_uint,
    dictionary_is_cold: c_int,
    dictionary_size: usize,
    uncompressed_size: usize,
    compressed_size: usize,
}

/// zstd calls this before each frame, for every user of zstd in the process. It returns 0 to hear no more of the frame.
#[unsafe(no_mangle)]
unsafe extern "C" fn ZSTD_trace_decompress_begin(context: *mut ZSTD_DCtx) -> c_ulonglong {
    let admitted =
        RESPONSE.try_with(|response| response.borrow_mut().as_mut().map(UnpackingResponse::admits_frame));
    if admitted == Ok(Some(false)) {
        // SAFETY: zstd has made the context for this one call of librdkafka's, and has not read its format yet.
        unsafe { ZSTD_DCtx_setParameter(context, FORMAT, NO_MAGIC_NUMBER) };
    }
    (admitted == Ok(Some(true))).into()
}

/// zstd calls this after a frame that it has unpacked whole.
#[unsafe(no_mangle)]
unsafe extern "C" fn ZSTD_trace_decompress_end(_: c_ulonglong, trace: *const Trace) {
    // SAFETY: the trace outlives the call. Every version starts with its number, which vouches for the other fields.
    let Some(trace) = (unsafe { KNOWN_VERSIONS.contains(&*trace.cast()).then(|| &*trace) }) else { return };
    RESPONSE.with_borrow_mut(|response| {
        if let Some(response) = response {
            response.add_frame(trace.compressed_size, trace.uncompressed_size);
        }
    });
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const FRAME_BYTES: usize = 100_000;

    fn frame() -> Vec<u8> {
        let (plain, mut packed) = (vec![b'x'; FRAME_BYTES], vec![0_u8; 1000]);
        // SAFETY: both buffers have the sizes given.
        let size = unsafe {
            zstd_sys::ZSTD_compress(
                packed.as_mut_ptr().cast(),
                packed.len(),
                plain.as_ptr().cast(),
                FRAME_BYTES,
                1,
            )
        };
        packed[..size].to_vec()
    }

    /// Calls zstd as librdkafka does.
    fn unpacks(frame: &[u8]) -> bool {
        let mut plain = vec![0_u8; FRAME_BYTES];
        // SAFETY: both buffers have the sizes given.
        let size = unsafe {
            zstd_sys::ZSTD_decompress(
                plain.as_mut_ptr().cast(),
                FRAME_BYTES,
                frame.as_ptr().cast(),
                frame.len(),
            )
        };
        size == FRAME_BYTES
    }

    #[test]
    fn a_response_is_cut_at_the_limit_and_explains_one_error() {
        let (limit, frame, mut seen) = (Arc::new(ZstdLimit::default()), frame(), CutsSeen::default());
        limit.set(2 * FRAME_BYTES);
        limit.start_response(1 << 20, 1 << 20);
        assert_eq!([(); 4].map(|()| unpacks(&frame)), [true, true, false, false]);
        assert_eq!(limit.take_fetch_size(), frame.len());
        assert!(std::thread::scope(|threads| threads.spawn(|| unpacks(&frame)).join().unwrap()));
        assert_eq!([(); 2].map(|()| seen.explains_error(&limit)), [true, false]);

        ZstdLimit::finish_response();
        assert!(unpacks(&frame));
        let mut emptied = CutsSeen::default();
        emptied.catch_up(limit.finished_cuts());
        assert!(!emptied.explains_error(&limit));
    }

    #[test]
    fn a_single_batch_is_unpacked_whatever_its_frames_come_to() {
        let (limit, frame) = (Arc::new(ZstdLimit::default()), frame());
        limit.set(2 * FRAME_BYTES);
        limit.start_response(frame.len(), 4 * frame.len());
        assert_eq!([(); 4].map(|()| unpacks(&frame)), [true; 4]);
    }
}
