//! Huge pages for large results.
//!
//! XLA's large buffers are fresh from the system, and faulting one in 4 KiB at a time can take several times as long as
//! computing it. NumPy gives its arrays the same advice. A result is written in full, so no memory is wasted.

use std::mem::MaybeUninit;

const HUGE_PAGE: usize = 2 << 20;

#[inline(always)]
pub(super) fn prefer_huge_pages(result: &mut [MaybeUninit<u8>]) {
    if result.len() >= 2 * HUGE_PAGE {
        let head = result.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        advise(result[head..].as_chunks_mut().0);
    }
}

#[inline(never)]
fn advise(_pages: &mut [[MaybeUninit<u8>; HUGE_PAGE]]) {
    #[cfg(target_os = "linux")]
    // SAFETY: the range is the slice's, and this advice changes no contents. A refusal does no harm.
    unsafe {
        libc::madvise(_pages.as_mut_ptr().cast(), size_of_val(_pages), libc::MADV_HUGEPAGE);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// Whether the mapping that holds the byte has been advised.
    fn is_advised(byte: &MaybeUninit<u8>) -> bool {
        let holds = |line: &&str| {
            let mut bounds = line.split([' ', '-']).map_while(|bound| usize::from_str_radix(bound, 16).ok());
            bounds.next().zip(bounds.next()).is_some_and(|(start, end)| (start..end).contains(&byte.as_ptr().addr()))
        };
        let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap();
        mappings
            .lines()
            .skip_while(|line| !holds(line))
            .find(|line| line.starts_with("VmFlags"))
            .unwrap()
            .contains(" hg")
    }

    #[test]
    fn only_pages_within_the_result_are_advised() {
        let mut memory = Box::<[u8]>::new_uninit_slice(20 * HUGE_PAGE);
        let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE + 100;
        let advised = [1, 3].map(|pages| {
            prefer_huge_pages(&mut memory[start..][..pages * HUGE_PAGE]);
            [0, 1, 2, 3].map(|page| is_advised(&memory[start + page * HUGE_PAGE]))
        });
        // Not every kernel, and no emulator, has huge pages.
        advise(&mut memory[start - 100..].as_chunks_mut().0[9..10]);
        let takes_advice = is_advised(&memory[start + 9 * HUGE_PAGE]);
        assert_eq!(advised, [[false; 4], [false, takes_advice, takes_advice, false]]);
    }
}
