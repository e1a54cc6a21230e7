//! A hint to the processor, for loops over sends that another thread touched last.

/// Starts to bring the contents of an `Arc`, and the two counts before them, into this core's cache to be written.
///
/// Without it, each send costs a wait for the other core, which is longer than the work on the send.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch_shared<T>(contents: *const T) {
    const LINE: usize = 64;
    const COUNTS: usize = 2 * size_of::<usize>();
    // An `Arc` seldom starts where a cache line does, and so reaches into one more.
    for offset in (0..COUNTS + size_of::<T>() + LINE / 2).step_by(LINE) {
        let line = contents.wrapping_byte_sub(COUNTS).wrapping_byte_add(offset);
        // SAFETY: the instruction neither reads nor writes, and cannot fault at any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        }
    }
}
