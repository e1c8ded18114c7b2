//! Asks for memory before it is needed.
//!
//! The hardware cannot guess which choice comes next, and it falls behind on streams that are read in turns.
#![allow(unsafe_code)]

pub const LINE: usize = 64;
/// How many bytes ahead of a stream to ask.
pub const AHEAD: usize = 2048;

/// Prefetches the cache line of item `at`, which need not exist.
#[inline(always)]
pub fn item<T>(items: &[T], at: usize) {
    let _address = items.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch neither reads nor faults, whatever the address, and every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch neither reads nor faults, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Prefetches those of the `len` items from `start` on that exist.
#[inline(always)]
pub fn range<T>(items: &[T], start: usize, len: usize) {
    for at in (start..items.len().min(start + len)).step_by(LINE / size_of::<T>()) {
        item(items, at);
    }
}
