//! Sorts of signed integers. Whatever else is sorted has such a key.

#[cfg(target_arch = "x86_64")]
mod quicksort;
#[cfg(target_arch = "x86_64")]
mod vectors;

use std::ops::Range;

use bytemuck::Pod;
use rustfft::num_traits::PrimInt;
use serde::{Deserialize, Serialize};

use crate::VectorWidth;
use crate::memory::{Result, Room};

pub trait Key: Pod + PrimInt + Into<i64> {}

impl Key for i32 {}
impl Key for i64 {}

/// Which of 64 equal stretches of a sorted line are wanted, a bit for each. The others may be left holding anything,
/// which makes a median or a quantile a selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranks(pub u64);

impl Ranks {
    pub const ALL: Self = Self(u64::MAX);

    /// The stretches that hold some places of a line, which are not none.
    pub fn of(places: Range<usize>, len: usize) -> Self {
        let [first, last] = [places.start, places.end - 1].map(|place| place * u64::BITS as usize / len);
        Self(u64::MAX << first & u64::MAX >> (u64::BITS as usize - 1 - last))
    }

    /// About how many times each key is compared.
    pub(crate) fn passes(self, len: usize) -> f64 {
        let (all, share) = ((len as f64).log2(), f64::from(self.0.count_ones()) / 64.0);
        all.min(2.0 + all * share.sqrt())
    }
}

pub fn sort<T: Key>(keys: &[T], sorted: &mut [T], wanted: Ranks, width: VectorWidth) -> Result {
    let mut room = Room::of_thread();
    let [scratch] = room.arrays([keys.len()])?;
    sorted.copy_from_slice(keys);
    in_place(sorted, scratch, wanted, width);
    Ok(())
}

/// The place of each key, in the stable order of the keys. They are sorted with their places in their low bits, and
/// those that the other bits do not tell apart are then sorted by themselves.
pub fn order<T: Key>(keys: &[T], places: &mut [i32], width: VectorWidth) -> Result {
    let (mut room, place_bits) = (Room::of_thread(), keys.len().next_power_of_two().ilog2());
    let [tagged, scratch] = room.arrays::<i64, 2>([keys.len(); 2])?;
    let (least, most) = keys.iter().fold((i64::MAX, i64::MIN), |(a, b), &key| (a.min(key.into()), b.max(key.into())));
    let dropped = (place_bits + 1).saturating_sub(most.abs_diff(least).leading_zeros());
    for (place, (tagged, &key)) in tagged.iter_mut().zip(keys).enumerate() {
        *tagged = (key.into().wrapping_sub(least) as u64 >> dropped << place_bits | place as u64) as i64;
    }
    in_place(tagged, scratch, Ranks::ALL, width);
    let place = |tagged: i64| tagged as usize & ((1 << place_bits) - 1);
    if dropped > 0 {
        let runs = tagged.chunk_by_mut(|a, b| a >> place_bits == b >> place_bits);
        runs.for_each(|run| run.sort_unstable_by_key(|&tagged| (keys[place(tagged)], tagged)));
    }
    places.iter_mut().zip(tagged).for_each(|(own, &mut tagged)| *own = place(tagged) as i32);
    Ok(())
}

#[cfg(target_arch = "x86_64")]
fn in_place<T: Key>(keys: &mut [T], scratch: &mut [T], wanted: Ranks, width: VectorWidth) {
    match width.arch() {
        pulp::Arch::V4(simd) => quicksort::sort(simd, keys, scratch, wanted),
        pulp::Arch::V3(simd) => quicksort::sort(simd, keys, scratch, wanted),
        _ => keys.sort_unstable(),
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn in_place<T: Key>(keys: &mut [T], _: &mut [T], _: Ranks, _: VectorWidth) {
    keys.sort_unstable();
}
