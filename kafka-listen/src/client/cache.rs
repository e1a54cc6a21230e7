//! A hint to the processor, for loops over sends that another thread touched last.

/// Starts to bring the contents of an `Arc`, and its two counts, into this core's cache to be written.
///
/// Without it, each send costs a wait for the other core, which is longer than the work on the send.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
pub(crate) fn prefetch<T>(_shared: &std::sync::Arc<T>) {
    // An `Arc` seldom starts where a cache line of 64 bytes does, and so reaches into one more.
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>() + 48).step_by(64) {
        let line = std::sync::Arc::as_ptr(_shared).wrapping_byte_sub(16).wrapping_byte_add(offset);
        // SAFETY: the instruction neither reads nor writes, and cannot fault at any address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly))
        };
    }
}
