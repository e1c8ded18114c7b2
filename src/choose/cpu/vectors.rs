//! The explicit SIMD kernels. They work on bytes, so the type of an item never matters.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u32x16};
use lanes_cpu::Level;

use super::block::MAX_PICKS;
use super::prefetch;

/// How many bytes ahead a blend prefetches. The hardware alone falls behind with more than a few streams.
const STREAM_AHEAD: usize = 1024;

/// Where the picks of a block change: bit `j` is set if pick `j + 1` differs from pick `j`.
pub struct Changes([u16; MAX_PICKS / 16]);

impl Changes {
    /// Gives up on finding more than `most`.
    pub fn find(level: Level, picks: &[u32], most: usize) -> Option<Self> {
        let (before, before_tail) = picks[..picks.len() - 1].as_chunks::<16>();
        let (after, after_tail) = picks[1..].as_chunks::<16>();
        let mut bits = [0; MAX_PICKS / 16];
        let tail = before_tail.iter().zip(after_tail).rfold(0, |tail, (a, b)| tail << 1 | u16::from(a != b));
        bits[before.len()] = tail;
        dispatch!(level.simd(), simd => {
            let mut left = most.checked_sub(tail.count_ones() as usize)?;
            for (bits, (before, after)) in bits.iter_mut().zip(before.iter().zip(after)) {
                let differs = u32x16::load_array_ref(simd, before).simd_ne(u32x16::load_array_ref(simd, after));
                *bits = differs.to_bitmask() as u16;
                left = left.checked_sub(bits.count_ones() as usize)?;
            }
            Some(())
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

/// Copies `bytes`, and on the way prefetches as many of `upcoming`.
pub fn copy_ahead_of(level: Level, bytes: &[u8], upcoming: &[u8], out: &mut [MaybeUninit<u8>]) {
    let ((lines, tail), (out_lines, out_tail)) = (bytes.as_chunks::<64>(), out.as_chunks_mut::<64>());
    dispatch!(level.simd(), _ => {
        for (at, (out, line)) in out_lines.iter_mut().zip(lines).enumerate() {
            prefetch::item(upcoming, at * 64);
            out.write_copy_of_slice(line);
        }
    });
    out_tail.write_copy_of_slice(tail);
}

/// Repeats each pick, which is below 256, in every byte of a selector. `N` is at most 8.
pub fn spread<const N: usize>(level: Level, picks: &[u32], selectors: &mut [[u8; N]]) {
    dispatch!(level.simd(), _ => {
        for (selector, &pick) in selectors.iter_mut().zip(picks) {
            let half = u64::from(pick.wrapping_mul(0x0101_0101));
            selector.copy_from_slice(&(half << 32 | half).to_le_bytes()[..N]);
        }
    });
}

/// Takes each byte from the stream that its selector names, and on the way prefetches `upcoming`.
pub fn blend(level: Level, streams: &[&[u8]], selectors: &[u8], upcoming: &[u8], out: &mut [MaybeUninit<u8>]) {
    #[inline(always)]
    fn kernel<S: Simd>(simd: S, streams: &[&[u8]], selectors: &[u8], upcoming: &[u8], out: &mut [MaybeUninit<u8>]) {
        let len = S::u8s::LEN;
        let pace = upcoming.len() * len / out.len();
        for (vector, out) in out.chunks_exact_mut(len).enumerate() {
            let range = vector * len..(vector + 1) * len;
            prefetch::item(upcoming, vector * pace);
            prefetch::item(out, STREAM_AHEAD);
            prefetch::item(streams[0], range.start + STREAM_AHEAD);
            let selectors = S::u8s::from_slice(simd, &selectors[range.clone()]);
            let first = S::u8s::from_slice(simd, &streams[0][range.clone()]);
            let (mut difference, mut pick) = (S::u8s::splat(simd, 0), S::u8s::splat(simd, 0));
            for stream in &streams[1..] {
                pick += 1;
                prefetch::item(stream, range.start + STREAM_AHEAD);
                // Selecting the loaded bytes themselves compiles to masked loads, which stream at half the speed.
                let bytes = S::u8s::from_slice(simd, &stream[range.clone()]);
                difference = selectors.simd_eq(pick).select(bytes ^ first, difference);
            }
            out.write_copy_of_slice((first ^ difference).as_slice());
        }
        for at in out.len() - out.len() % len..out.len() {
            out[at].write(streams[usize::from(selectors[at])][at]);
        }
    }
    dispatch!(level.simd(), simd => kernel(simd, streams, selectors, upcoming, out));
}

/// A small table, transposed: plane `b` holds byte `b` of every entry, so that a byte shuffle looks up many at once.
pub struct Planes {
    planes: Vec<[u8; 256]>,
    count: usize,
}

impl Planes {
    /// The most entries of `item_bytes` each for which shuffles beat loads.
    pub fn capacity(level: Level, item_bytes: usize) -> usize {
        match (level.name(), item_bytes) {
            ("avx512", 1 | 2 | 4 | 8) => 256,
            ("avx2" | "neon", 1 | 2 | 4) => 64,
            _ => 0,
        }
    }

    /// There may be at most [`Self::capacity`] entries.
    pub fn new<'a>(entries: impl ExactSizeIterator<Item = &'a [u8]>, item_bytes: usize) -> Self {
        let mut table = Self { planes: vec![[0; 256]; item_bytes], count: entries.len() };
        for (pick, entry) in entries.enumerate() {
            table.planes.iter_mut().zip(entry).for_each(|(plane, &byte)| plane[pick] = byte);
        }
        table
    }

    pub fn look_up<const N: usize>(&self, level: Level, picks: &[u8], out: &mut [MaybeUninit<u8>]) {
        dispatch!(level.simd(), simd => self.kernel::<_, N>(simd, picks, out));
    }

    #[inline(always)]
    fn kernel<S: Simd, const N: usize>(&self, simd: S, picks: &[u8], out: &mut [MaybeUninit<u8>]) {
        let (len, planes) = (S::u8s::LEN, &self.planes[..N]);
        for (picks, out) in picks.chunks_exact(len).zip(out.chunks_exact_mut(len * N)) {
            let picks = S::u8s::from_slice(simd, picks);
            let mut vectors = [picks; N];
            for (vector, plane) in vectors.iter_mut().zip(planes) {
                *vector = shuffle_pair(simd, plane, picks);
                if self.count > 2 * len {
                    let upper = shuffle_pair(simd, &plane[2 * len..], picks - (2 * len) as u8);
                    *vector = picks.simd_lt((2 * len) as u8).select(*vector, upper);
                }
            }
            // Each perfect shuffle brings the bytes of an item one step closer together.
            for _ in 0..N.ilog2() {
                let apart = vectors;
                for at in 0..N / 2 {
                    (vectors[2 * at], vectors[2 * at + 1]) = apart[at].interleave(apart[at + N / 2]);
                }
            }
            for (out, vector) in out.chunks_exact_mut(len).zip(&vectors) {
                out.write_copy_of_slice(vector.as_slice());
            }
        }
        for at in (picks.len() - picks.len() % len) * N..out.len() {
            out[at].write(planes[at % N][usize::from(picks[at / N])]);
        }
    }
}

/// Looks `picks` up in the first two vectors of `bytes`.
#[inline(always)]
fn shuffle_pair<S: Simd>(simd: S, bytes: &[u8], picks: S::u8s) -> S::u8s {
    let len = S::u8s::LEN;
    S::u8s::from_slice(simd, &bytes[..len]).concat_swizzle_dyn(S::u8s::from_slice(simd, &bytes[len..2 * len]), picks)
}
