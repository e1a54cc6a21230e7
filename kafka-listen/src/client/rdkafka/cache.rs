//! A hint to the processor, for loops over records that another thread touched last.

const LINE: usize = 64;

/// Starts to bring the `bytes` from `start` on into this core's cache, to be written. Any address will do.
///
/// Without it, each record costs a wait for the other core, which is longer than the work on the record.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, bytes: usize) {
    for line in (0..bytes).step_by(LINE).map(|offset| start.wrapping_byte_add(offset)) {
        // SAFETY: the instruction neither reads nor writes, and cannot fault.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}

/// [`prefetch`] for the contents of an `Arc`, and the two counts before them.
#[inline(always)]
pub(crate) fn prefetch_shared<T>(contents: *const T) {
    const COUNTS: usize = 2 * size_of::<usize>();
    // They seldom start where a line does, and so reach into one more.
    prefetch(contents.wrapping_byte_sub(COUNTS), COUNTS + size_of::<T>() + LINE / 2);
}
