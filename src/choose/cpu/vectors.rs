//! The explicit SIMD kernels. They work on bytes, so one copy serves every item width.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u32x16};
use lanes_cpu::Level;

use super::block::MAX_PICKS;

/// The bytes in the widest vector. The kernels here take whole multiples of it.
pub const GRAIN: usize = 64;

/// Bit `j` is set where pick `j + 1` differs from pick `j`.
pub struct Changes([u64; MAX_PICKS / 64]);

impl Changes {
    pub fn find(level: Level, picks: &[u32]) -> Self {
        let mut bits = [0; MAX_PICKS / 64];
        let (before, before_tail) = picks[..picks.len() - 1].as_chunks::<16>();
        let (after, after_tail) = picks[1..].as_chunks::<16>();
        dispatch!(level.simd(), simd => {
            for (group, (before, after)) in before.iter().zip(after).enumerate() {
                let differs = u32x16::load_array_ref(simd, before).simd_ne(u32x16::load_array_ref(simd, after));
                bits[group / 4] |= differs.to_bitmask() << (group % 4 * 16);
            }
        });
        let tail = before_tail.iter().zip(after_tail).rfold(0, |tail, (a, b)| tail << 1 | u64::from(a != b));
        bits[before.len() / 4] |= tail << (before.len() % 4 * 16);
        Self(bits)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Where each run of equal picks ends, except the last.
    pub fn run_ends(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, &word)| {
            std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)))
                .take_while(|&word| word != 0)
                .map(move |word| at * 64 + word.trailing_zeros() as usize + 1)
        })
    }
}

/// Writes the low `N` bytes of `pick * scale + offset` for each pick, little-endian.
pub fn spread<const N: usize>(level: Level, picks: &[u32], scale: u64, offset: u64, selectors: &mut [[u8; N]]) {
    dispatch!(level.simd(), _ => {
        for (selector, &pick) in selectors.iter_mut().zip(picks) {
            selector.copy_from_slice(&u64::from(pick).wrapping_mul(scale).wrapping_add(offset).to_le_bytes()[..N]);
        }
    });
}

/// A choice for [`blend`]: as many bytes as the result, or one grain that repeats.
#[derive(Clone, Copy, Default)]
pub struct Stream<'a> {
    pub bytes: &'a [u8],
    pub repeats: bool,
}

/// Takes each byte from the stream that its selector names.
pub fn blend(level: Level, streams: &[Stream], selectors: &[u8], out: &mut [MaybeUninit<u8>]) {
    #[inline(always)]
    fn kernel<S: Simd>(simd: S, streams: &[Stream], selectors: &[u8], out: &mut [MaybeUninit<u8>]) {
        let len = S::u8s::LEN;
        for (vector, (out, selectors)) in out.chunks_exact_mut(len).zip(selectors.chunks_exact(len)).enumerate() {
            let selectors = S::u8s::from_slice(simd, selectors);
            let (mut chosen, mut pick) = (S::u8s::splat(simd, 0), S::u8s::splat(simd, 0));
            for stream in streams {
                let at = if stream.repeats { 0 } else { vector * len };
                chosen = selectors.simd_eq(pick).select(S::u8s::from_slice(simd, &stream.bytes[at..at + len]), chosen);
                pick += 1;
            }
            out.write_copy_of_slice(chosen.as_slice());
        }
    }
    dispatch!(level.simd(), simd => kernel(simd, streams, selectors, out));
}

/// The most bytes of a table that [`permute`] can hold in its two registers.
pub fn permute_capacity(level: Level) -> usize {
    fn capacity<S: Simd>(_: S) -> usize {
        2 * S::u8s::LEN
    }
    dispatch!(level.simd(), simd => capacity(simd))
}

/// Takes each byte from the place in `table` that its selector names.
pub fn permute(level: Level, table: &[u8; 2 * GRAIN], selectors: &[u8], out: &mut [MaybeUninit<u8>]) {
    #[inline(always)]
    fn kernel<S: Simd>(simd: S, table: &[u8], selectors: &[u8], out: &mut [MaybeUninit<u8>]) {
        let len = S::u8s::LEN;
        let (low, high) = (S::u8s::from_slice(simd, &table[..len]), S::u8s::from_slice(simd, &table[len..2 * len]));
        for (out, selectors) in out.chunks_exact_mut(len).zip(selectors.chunks_exact(len)) {
            out.write_copy_of_slice(low.concat_swizzle_dyn(high, S::u8s::from_slice(simd, selectors)).as_slice());
        }
    }
    dispatch!(level.simd(), simd => kernel(simd, table, selectors, out));
}
