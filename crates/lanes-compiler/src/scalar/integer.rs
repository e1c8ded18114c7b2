//! Integer operations that are more than one instruction. `bits` is the width of the dtype, not of the lane.

use crate::formula::Term;
use crate::ir::Op;

pub fn zero_extend(x: Term, bits: u32) -> Term {
    x & u64::MAX >> (64 - bits)
}

pub fn sign_extend(x: Term, bits: u32) -> Term {
    let spare = x.ty().bits() - bits;
    (x << spare).shr_s(spare)
}

pub fn leading_zeros(x: Term, bits: u32) -> Term {
    zero_extend(x, bits).unary(Op::Clz) - (x.ty().bits() - bits)
}

/// Square and multiply, wrapping, over the low `bits` bits of the exponent.
pub fn power<'f>(mut base: Term<'f>, exponent: Term<'f>, bits: u32) -> Term<'f> {
    let mut product = base.like(1);
    for bit in 0..bits {
        product = product.unless((exponent & 1u64 << bit).ne(0), product * base);
        base = base * base;
    }
    product
}

/// A negative power is a fraction, so 0, unless the base is 1 or -1.
pub fn signed_power<'f>(base: Term<'f>, exponent: Term<'f>, bits: u32) -> Term<'f> {
    power(base, exponent, bits - 1).unless(exponent.lt(0) & base.ne(1) & base.ne(-1), 0)
}
