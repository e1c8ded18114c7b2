//! Turns the buffers of a call into Rust references.
//!
//! # Soundness
//!
//! XLA keeps the buffers alive and touches none of them during the call. It does not promise that they are distinct,
//! aligned, or non-null when empty. So:
//!
//! - Results that overlap each other are refused, before any is lent.
//! - Results are lent in order, so each at most once.
//! - An operand that overlaps a result, as under `input_output_aliases`, is copied before that result is lent, and
//!   the copy is lent in its place.
//! - Only bytes are lent here. Typed views check alignment and the values of booleans.
//! - A call on a device lends no references at all.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use smallvec::SmallVec;

use super::{Frame, RawBuffer};
use crate::definition::{Platform, Side};
use crate::info::Label;
use crate::output::fill;
use crate::{AnyBuffer, AnyOutput, Element, InPlace, Result, Scratch, check, ensure};

/// Hands out a call's buffers in order.
pub(crate) struct Lender<'a> {
    frame: Frame<'a>,
    platform: Platform,
    copies: &'a Scratch,
    /// The operands that have been copied, by their place in the frame.
    copied: Vec<(usize, *const u8)>,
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
        Self { frame, platform, copies, copied: Vec::new(), written: SmallVec::new(), next_operand: 0, next_result: 0 }
    }

    /// Notes where the results lie, before the first host buffer is lent.
    #[inline]
    fn survey(&mut self, label: Label) -> Result<()> {
        ensure!(self.platform == Platform::Cpu, "{label} is a host buffer, but the call is on a device");
        if !self.written.is_empty() {
            return Ok(());
        }
        let mut written = SmallVec::<[Range<usize>; 4]>::new();
        for index in 0..self.frame.count(Side::Results) {
            let label = Label { name: &"results", position: Some(index as u32), ..label };
            let addresses = self.frame.buffer(Side::Results, index, label)?.info.addresses();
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
        self.frame.buffer(Side::Operands, self.next_operand - 1, label)
    }

    #[inline]
    pub fn raw_result(&mut self, label: Label) -> Result<RawBuffer<'a>> {
        self.next_result += 1;
        self.frame.buffer(Side::Results, self.next_result - 1, label)
    }

    #[inline(always)]
    pub fn operand(&mut self, label: Label) -> Result<AnyBuffer<'a>> {
        self.survey(label)?;
        let buffer = self.raw_operand(label)?;
        self.lend_operand(&buffer)
    }

    /// Lends the operand that was taken last.
    #[inline(always)]
    fn lend_operand(&mut self, buffer: &RawBuffer<'a>) -> Result<AnyBuffer<'a>> {
        let (mut info, mut start) = (buffer.info, start_of(buffer)?.cast_const());
        if self.is_written(info.addresses()) {
            start = self.copy_of(self.next_operand - 1, buffer)?;
            info.address = start.addr();
        }
        // SAFETY: this memory is initialised, lives for the call, and is part of no result.
        Ok(AnyBuffer { info, bytes: unsafe { std::slice::from_raw_parts(start, info.byte_len()) } })
    }

    /// Copies an operand, once. The first time comes before any result that it overlaps is lent.
    #[cold]
    fn copy_of(&mut self, slot: usize, operand: &RawBuffer<'a>) -> Result<*const u8> {
        if let Some(&(_, copy)) = self.copied.iter().find(|(copied, _)| *copied == slot) {
            return Ok(copy);
        }
        let (source, len) = (start_of(operand)?, operand.info.byte_len());
        let copy = self.copies.uninit::<u8>(len)?.as_mut_ptr().cast();
        // SAFETY: the copy is fresh memory of the operand's size, and nothing refers to the operand's.
        unsafe { std::ptr::copy_nonoverlapping(source, copy, len) };
        self.copied.push((slot, copy));
        Ok(copy)
    }

    #[inline(always)]
    pub fn result(&mut self, label: Label) -> Result<AnyOutput<'a>> {
        self.survey(label)?;
        let result = self.raw_result(label)?;
        for slot in self.next_operand..self.frame.count(Side::Operands) {
            let later = Label { name: &"operands", position: Some(slot as u32), ..label };
            let operand = self.frame.buffer(Side::Operands, slot, later)?;
            if operand.info.overlaps(&result.info) {
                self.copy_of(slot, &operand)?;
            }
        }
        let (info, start) = (result.info, start_of(&result)?.cast::<MaybeUninit<u8>>());
        // SAFETY: the result overlaps no other, the cursor has moved past it, and operands that overlap it are copied.
        Ok(AnyOutput { info, bytes: unsafe { std::slice::from_raw_parts_mut(start, info.byte_len()) } })
    }

    /// Takes an operand and a result. Without `input_output_aliases` they differ, and the one is copied to the other.
    pub fn in_place<T: Element>(&mut self, label: Label) -> Result<InPlace<'a, T>> {
        self.survey(label)?;
        let operand = self.raw_operand(label)?;
        let target = self.frame.buffer(Side::Results, self.next_result, label)?;
        check::dtype(&operand.info, T::DTYPE)?;
        check::dtype(&target.info, T::DTYPE)?;
        check::dims(&target.info, operand.info.dims)?;
        let source = (operand.data != target.data).then(|| self.lend_operand(&operand)).transpose()?;
        let result = self.result(label)?;
        if let Some(source) = source {
            fill(result.bytes, |index| source.bytes[index]);
        }
        // SAFETY: the result is the operand, or has just been given its values.
        unsafe { result.assume_in_place() }
    }
}

/// A pointer that may start a slice of the buffer's bytes.
#[inline]
pub(super) fn start_of(buffer: &RawBuffer<'_>) -> Result<*mut u8> {
    match buffer.data.is_null() {
        false => Ok(buffer.data),
        true if buffer.info.byte_len() == 0 => Ok(NonNull::dangling().as_ptr()),
        true => Err(buffer.info.label.error("is a null pointer")),
    }
}
