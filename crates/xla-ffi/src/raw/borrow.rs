//! Turns the buffers of a call into Rust references.
//!
//! # Soundness
//!
//! XLA keeps the buffers alive and touches none of them during the call. It does not promise that they are distinct,
//! aligned, or non-null when empty. So:
//!
//! - Results that overlap each other are refused, before any is lent.
//! - Results are lent in order, so each at most once.
//! - An operand that overlaps a result, as under `input_output_aliases`, is copied, and the copy is lent. Handlers take
//!   all their buffers before they run, so the copy has the operand's values.
//! - Only bytes are lent here. Typed views check alignment and the values of booleans.
//! - A call on a device lends no references at all.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use smallvec::SmallVec;

use super::{Frame, RawBuffer};
use crate::definition::Platform;
use crate::info::Label;
use crate::{AnyBuffer, AnyOutput, Element, InPlace, Result, Scratch, check, ensure};

/// Hands out a call's buffers in order.
pub(crate) struct Lender<'a> {
    frame: Frame<'a>,
    platform: Platform,
    copies: &'a Scratch,
    /// The addresses of the non-empty host results: sorted and disjoint.
    written: SmallVec<[Range<usize>; 4]>,
    next_operand: usize,
    next_result: usize,
}

impl<'a> Lender<'a> {
    /// # Safety
    ///
    /// The frame must be that of an execution on `platform`, and have no other lender.
    #[inline]
    pub unsafe fn new(frame: Frame<'a>, platform: Platform, copies: &'a Scratch) -> Self {
        Self { frame, platform, copies, written: SmallVec::new(), next_operand: 0, next_result: 0 }
    }

    /// Notes where the results lie, before the first host buffer is lent.
    #[inline]
    fn survey(&mut self, label: Label) -> Result<()> {
        ensure!(self.platform == Platform::Cpu, "{label} is a host buffer, but the call is on a device");
        if !self.written.is_empty() {
            return Ok(());
        }
        let mut written = SmallVec::<[Range<usize>; 4]>::new();
        for index in 0..self.frame.result_count() {
            let label = Label { name: &"results", position: Some(index as u32), ..label };
            let addresses = self.frame.result(index, label)?.info.addresses();
            if !addresses.is_empty() {
                written.push(addresses);
            }
        }
        if written.len() > 1 {
            written.sort_unstable_by_key(|addresses| addresses.start);
            ensure!(written.windows(2).all(|pair| pair[0].end <= pair[1].start), "two results overlap in memory");
        }
        self.written = written;
        Ok(())
    }

    #[inline]
    fn is_written(&self, addresses: Range<usize>) -> bool {
        let first_not_before = self.written.partition_point(|result| result.end <= addresses.start);
        !addresses.is_empty() && self.written.get(first_not_before).is_some_and(|result| result.start < addresses.end)
    }

    #[inline]
    pub fn raw_operand(&mut self, label: Label) -> Result<RawBuffer<'a>> {
        self.next_operand += 1;
        self.frame.operand(self.next_operand - 1, label)
    }

    #[inline]
    pub fn raw_result(&mut self, label: Label) -> Result<RawBuffer<'a>> {
        self.next_result += 1;
        self.frame.result(self.next_result - 1, label)
    }

    #[inline]
    pub fn operand(&mut self, label: Label) -> Result<AnyBuffer<'a>> {
        self.survey(label)?;
        let buffer = self.raw_operand(label)?;
        let (mut info, mut start) = (buffer.info, start_of(&buffer)?);
        if self.is_written(info.addresses()) {
            let copy = self.copies.uninit::<u8>(info.byte_len())?.as_mut_ptr().cast();
            // SAFETY: the copy is fresh memory of the operand's size, and no result has been written yet.
            unsafe { std::ptr::copy_nonoverlapping(start, copy, info.byte_len()) };
            (info.address, start) = (copy.addr(), copy);
        }
        // SAFETY: this memory is initialised, lives for the call, and is part of no result.
        Ok(AnyBuffer { info, bytes: unsafe { std::slice::from_raw_parts(start, info.byte_len()) } })
    }

    #[inline]
    pub fn result(&mut self, label: Label) -> Result<AnyOutput<'a>> {
        self.survey(label)?;
        let buffer = self.raw_result(label)?;
        // SAFETY: the cursor has moved on, so this result is not lent again.
        unsafe { output(&buffer) }
    }

    /// Takes an operand and a result. Without `input_output_aliases` they differ, and the one is copied to the other.
    pub fn in_place<T: Element>(&mut self, label: Label) -> Result<InPlace<'a, T>> {
        self.survey(label)?;
        let (operand, result) = (self.raw_operand(label)?, self.raw_result(label)?);
        check::dtype(&operand.info, T::DTYPE)?;
        check::dtype(&result.info, T::DTYPE)?;
        check::dims(&result.info, operand.info.dims)?;
        if operand.data != result.data {
            ensure!(!self.is_written(operand.info.addresses()), "{label} overlaps a result other than its own");
            let (source, target) = (start_of(&operand)?, start_of(&result)?);
            // SAFETY: the sizes are equal, the two are disjoint, and nothing refers to the result yet.
            unsafe { std::ptr::copy_nonoverlapping(source, target, result.info.byte_len()) };
        }
        // SAFETY: the result is not lent again, and holds the operand's values.
        unsafe { output(&result)?.assume_in_place() }
    }
}

/// # Safety
///
/// `result` must be a host result that overlaps no other, and this must be its only loan.
#[inline]
unsafe fn output<'a>(result: &RawBuffer<'a>) -> Result<AnyOutput<'a>> {
    let start = start_of(result)?.cast::<MaybeUninit<u8>>();
    // SAFETY: the caller's word; operands that overlap it are only lent as copies.
    Ok(AnyOutput { info: result.info, bytes: unsafe { std::slice::from_raw_parts_mut(start, result.info.byte_len()) } })
}

/// A pointer that may start a slice of the buffer's bytes.
#[inline]
fn start_of(buffer: &RawBuffer<'_>) -> Result<*mut u8> {
    match buffer.data.is_null() {
        false => Ok(buffer.data),
        true if buffer.info.byte_len() == 0 => Ok(NonNull::dangling().as_ptr()),
        true => Err(buffer.info.label.error("is a null pointer")),
    }
}
