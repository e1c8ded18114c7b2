//! Items of the result, which starts uninitialised.

use std::mem::MaybeUninit;

pub type Slot<const N: usize> = [MaybeUninit<u8>; N];

#[inline(always)]
pub fn put<const N: usize>(slot: &mut Slot<N>, item: [u8; N]) {
    slot.write_copy_of_slice(&item);
}
