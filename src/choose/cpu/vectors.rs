//! The explicit SIMD kernels. They work on bytes, so the type of an item never matters.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x64, u32x16, u64x8};
use lanes_cpu::Level;
use lanes_cpu::hints::{LINE, prefetch};

use super::AHEAD;
use super::block::MAX_PICKS;

/// Where the picks of a block change: bit `j` is set if pick `j + 1` differs from pick `j`.
pub struct Changes([u16; MAX_PICKS / 16]);

impl Changes {
    /// Gives up on finding more than `most`, and on 16 picks or fewer.
    pub fn find(level: Level, picks: &[u32], most: usize) -> Option<Self> {
        let (before, tail) = picks[..picks.len() - 1].as_chunks::<16>();
        let (after, _) = picks[1..].as_chunks::<16>();
        let mut bits = [0; MAX_PICKS / 16];
        dispatch!(level.simd(), simd => {
            let differs = |before, after| u32x16::load_array_ref(simd, before).simd_ne(u32x16::load_array_ref(simd, after)).to_bitmask();
            let mut left = most;
            for (bits, (before, after)) in bits.iter_mut().zip(before.iter().zip(after)) {
                *bits = differs(before, after) as u16;
                left = left.checked_sub(bits.count_ones() as usize)?;
            }
            // The last group overlaps the one before it.
            let tail = (differs(picks[..picks.len() - 1].last_chunk()?, picks.last_chunk()?) >> (16 - tail.len())) as u16;
            bits[before.len()] = tail;
            left.checked_sub(tail.count_ones() as usize)
        })?;
        Some(Self(bits))
    }

    /// Calls `visit` with the range of each run of equal picks, of which there are `len`.
    #[inline(always)]
    pub fn for_each_run(&self, len: usize, mut visit: impl FnMut(usize, usize)) {
        let mut start = 0;
        for (at, groups) in self.0.as_chunks::<4>().0.iter().enumerate() {
            let mut word = groups.iter().rfold(0, |word, &group| word << 16 | u64::from(group));
            while word != 0 {
                let end = at * 64 + word.trailing_zeros() as usize + 1;
                visit(start, end);
                (start, word) = (end, word & (word - 1));
            }
        }
        visit(start, len);
    }
}

/// Copies `bytes`, and returns whether all `indices`, one for each item, are the same.
///
/// The number of items is a multiple of 64. On the way, as many bytes of `upcoming` are prefetched.
pub fn copy_if_uniform<const N: usize>(
    level: Level,
    indices: &[u8],
    bytes: &[u8],
    upcoming: &[u8],
    out: &mut [MaybeUninit<u8>],
) -> bool {
    let width = indices.len() * N / bytes.len();
    let sources = indices.as_chunks::<LINE>().0.chunks_exact(width).zip(bytes.as_chunks::<LINE>().0.as_chunks::<N>().0);
    dispatch!(level.simd(), simd => {
        // Eight bytes hold a whole number of indices.
        let first = u64x8::splat(simd, u64::from_ne_bytes(std::array::from_fn(|at| indices[at & (width - 1)]))).to_bytes();
        let mut differences = u8x64::splat(simd, 0);
        for (group, ((indices, lines), out)) in sources.zip(out.as_chunks_mut::<LINE>().0.as_chunks_mut::<N>().0).enumerate() {
            for line in indices {
                prefetch(line, 4 * AHEAD);
                differences |= u8x64::load_array_ref(simd, line) ^ first;
            }
            for at in 0..N {
                prefetch(upcoming, (group * N + at) * LINE);
                prefetch(&out[at], AHEAD);
                out[at].write_copy_of_slice(&lines[at]);
            }
        }
        differences.simd_eq(0).all_true()
    })
}

/// Writes each pick as a little-endian integer of `N` bytes. `N` is at most 8.
pub fn resize<const N: usize>(level: Level, picks: &[u32], resized: &mut [[u8; N]]) {
    dispatch!(level.simd(), _ => {
        for (resized, &pick) in resized.iter_mut().zip(picks) {
            resized.copy_from_slice(&u64::from(pick).to_le_bytes()[..N]);
        }
    });
}

/// Takes each item of `width` bytes from the stream that its pick names, a little-endian integer of that width.
///
/// Returns false, with nonsense in `out`, if a pick names none.
pub fn blend(level: Level, width: usize, streams: &[&[u8]], picks: &[u8], out: &mut [MaybeUninit<u8>]) -> bool {
    #[inline(always)]
    fn kernel<S: Simd>(simd: S, width: usize, streams: &[&[u8]], picks: &[u8], out: &mut [MaybeUninit<u8>]) -> bool {
        let zero = u8x64::splat(simd, 0);
        let bytes = u8x64::from_fn(simd, |at| at as u8 % 16);
        let low_bytes = bytes & !(width as u8 - 1);
        let limits = bytes.simd_eq(low_bytes).select(u8x64::splat(simd, streams.len() as u8 - 1), zero);
        let mut highest = zero;
        let lines = out.as_chunks_mut::<LINE>().0;
        let count = lines.len();
        let line = |bytes: &[u8], at: usize| u8x64::load_array_ref(simd, &bytes.as_chunks::<LINE>().0[..count][at]);
        for (at, out) in lines.iter_mut().enumerate() {
            highest = highest.max(line(picks, at));
            let (selectors, first) = (line(picks, at).swizzle_dyn_within_blocks(low_bytes), line(streams[0], at));
            let (mut difference, mut pick) = (zero, zero);
            for stream in &streams[1..] {
                pick += 1;
                // Selecting the loaded bytes themselves compiles to masked loads, which stream more slowly.
                difference = selectors.simd_eq(pick).select(line(stream, at) ^ first, difference);
            }
            out.write_copy_of_slice((first ^ difference).as_slice());
        }
        for at in out.len() - out.len() % LINE..out.len() {
            let low = at & !(width - 1);
            match streams.get(usize::from(picks[low])) {
                Some(stream) if at == low || picks[at] == 0 => out[at].write(stream[at]),
                _ => return false,
            };
        }
        highest.simd_le(limits).all_true()
    }
    // Knowing their number, the compiler unrolls the loop over the streams and hoists its checks.
    dispatch!(level.simd(), simd => match *streams {
        [a, b] => kernel(simd, width, &[a, b], picks, out),
        [a, b, c] => kernel(simd, width, &[a, b, c], picks, out),
        [a, b, c, d] => kernel(simd, width, &[a, b, c, d], picks, out),
        _ => kernel(simd, width, streams, picks, out),
    })
}
