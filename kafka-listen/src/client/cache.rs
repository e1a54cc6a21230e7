//! A hint to the processor, for loops over records that another thread touched last.
//!
//! Without it, each record costs a wait for the other core, which is longer than the work on the record.

/// [`prefetch_bytes`] for the contents of an `Arc`, and its two counts.
#[inline(always)]
pub(crate) fn prefetch<T>(shared: &std::sync::Arc<T>) {
    // An `Arc` seldom starts where a cache line of 64 bytes does, and so reaches into one more.
    prefetch_bytes(std::sync::Arc::as_ptr(shared).wrapping_byte_sub(16), size_of::<T>() + 48);
}

/// Starts to bring memory into this core's cache to be written. Any address will do.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
pub(crate) fn prefetch_bytes<T>(_start: *const T, _length: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0.._length).step_by(64) {
        let line = _start.wrapping_byte_add(offset);
        // SAFETY: the instruction neither reads nor writes, and cannot fault at any address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly))
        };
    }
}
