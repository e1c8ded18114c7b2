//! Arithmetic: one instruction where there is one, else a short sequence.

use lanes_compiler::ir::Op::{self, *};
use lanes_compiler::ir::Type::{self, *};
use smallvec::smallvec;

use super::Isa;
use super::encodings::{self, Encoding, Helper};
use super::select::{Group, Selector};

const TWO_TO_52: f64 = (1_u64 << 52) as f64;

impl Selector {
    /// `None` if Rust has to compute it.
    pub fn arithmetic(&mut self, op: Op, args: &[&Group], to: Type) -> Option<Group> {
        let (a, b, ty) = (args[0], args[args.len() - 1], args[0].ty);
        if op.is_cast() {
            return Some(self.convert(op, a, to));
        }
        let count = b.constant.filter(|&count| count < ty.bits().into());
        if let Some(encoding) = count.and_then(|count| encodings::shift(self.isa, op, ty, count as u8)) {
            return Some(self.each_part(encoding, &[a], to));
        }
        // Multiplying integers is slow, and small factors are common.
        if let (Mul, I32 | I64, Some(factor @ 3..)) = (op, ty, b.constant)
            && (factor - 1).is_power_of_two()
        {
            let shifted = self.with(Shl, a, factor.ilog2().into());
            return Some(self.binary(Add, &shifted, a));
        }
        if let Some(encoding) = encodings::direct(self.isa, op, ty) {
            return Some(self.each_part(encoding, args, to));
        }
        Some(match op {
            Not => self.with(Xor, a, u64::MAX),
            Neg => self.with(Xor, &a.bitcast(ty.as_int()), ty.sign_bit()).bitcast(ty),
            Abs => self.with(And, &a.bitcast(ty.as_int()), !ty.sign_bit()).bitcast(ty),
            Min | Max => self.extreme(op, a, b),
            // The rest are for AVX2.
            Lt => self.helped(Helper::Greater(ty), &[b, a], Bool),
            Ne => self.negated(Eq, a, b),
            Le => self.negated(Lt, b, a),
            LeU => self.negated(LtU, b, a),
            LtU => {
                let [a, b] = [a, b].map(|value| match value.constant {
                    Some(bits) => self.constant(ty, bits ^ ty.sign_bit()),
                    None => self.with(Xor, value, ty.sign_bit()),
                });
                self.binary(Lt, &a, &b)
            }
            MinS | MinU | MaxS | MaxU => {
                let less = self.binary(if matches!(op, MinS | MaxS) { Lt } else { LtU }, a, b);
                if matches!(op, MinS | MinU) { self.select(&less, a, b) } else { self.select(&less, b, a) }
            }
            ShrS => {
                let zero = self.constant(ty, 0);
                let sign = self.binary(Lt, a, &zero).bitcast(ty);
                let magnitude = self.binary(Xor, a, &sign);
                let shifted = self.binary(ShrU, &magnitude, b);
                self.binary(Xor, &shifted, &sign)
            }
            Rotl => {
                let count = count?;
                let (high, low) = (self.with(Shl, a, count), self.with(ShrU, a, u64::from(ty.bits()) - count));
                self.binary(Or, &high, &low)
            }
            Mul => {
                let (a_high, b_high) = (self.with(ShrU, a, 32), self.with(ShrU, b, 32));
                let [low, left, right] =
                    [[a, b], [&a_high, b], [&b_high, a]].map(|pair| self.helped(Helper::MulLow, &pair, ty));
                let cross = self.binary(Add, &left, &right);
                let cross = self.with(Shl, &cross, 32);
                self.binary(Add, &low, &cross)
            }
            _ => return None,
        })
    }

    fn binary(&mut self, op: Op, a: &Group, b: &Group) -> Group {
        self.apply(op, &[a, b], if op.is_comparison() { Bool } else { a.ty })
    }

    fn with(&mut self, op: Op, a: &Group, bits: u64) -> Group {
        let constant = self.constant(a.ty, bits);
        self.binary(op, a, &constant)
    }

    fn with_float(&mut self, op: Op, a: &Group, number: f64) -> Group {
        self.with(op, a, if a.ty == F32 { (number as f32).to_bits().into() } else { number.to_bits() })
    }

    fn negated(&mut self, comparison: Op, a: &Group, b: &Group) -> Group {
        let holds = self.binary(comparison, a, b);
        self.apply(Not, &[&holds], Bool)
    }

    fn helped(&mut self, helper: Helper, args: &[&Group], to: Type) -> Group {
        self.each_part(encodings::helper(self.isa, helper).expect("the instruction set has this helper"), args, to)
    }

    /// x86 gives its second operand when either is NaN and when both are zeros.
    fn extreme(&mut self, op: Op, a: &Group, b: &Group) -> Group {
        let (ty, pick) = (a.ty, Helper::Pick(op, a.ty));
        if let Some(bits) = b.constant.filter(|&bits| Eq.eval_out_of_line(ty, Bool, [bits; 4]) != 0) {
            let picked = self.helped(pick, &[b, a], ty);
            // Only a zero that should win against the other zero needs more: adding +0 turns -0 into +0.
            match (op, bits) {
                (Max, 0) => return self.binary(Add, &picked, b),
                (Min, _) if bits == ty.sign_bit() => {}
                _ => return picked,
            }
        }
        let ordered = if self.isa == Isa::Avx512 {
            self.helped(Helper::Range(op, ty), &[a, b], ty)
        } else {
            let [one, other] = [[a, b], [b, a]].map(|pair| self.helped(pick, &pair, ty).bitcast(ty.as_int()));
            self.binary(if op == Min { Or } else { And }, &one, &other).bitcast(ty)
        };
        let (unordered, nan) = (self.helped(Helper::Unordered(ty), &[a, b], Bool), self.binary(Add, a, b));
        self.select(&unordered, &nan, &ordered)
    }

    fn convert(&mut self, op: Op, a: &Group, to: Type) -> Group {
        let Some(encoding) = encodings::convert(self.isa, op, a.ty, to) else { return self.convert_on_avx2(op, a, to) };
        let raw = self.resize(encoding, a, to);
        if !(a.ty.is_float() && to.is_int()) {
            return raw;
        }
        // Out of range, x86 gives MIN if signed and MAX if not, which is right at one end.
        let zero = self.constant(to, 0);
        if op == ConvertU {
            let not_positive = self.constant(a.ty, 0);
            let positive = self.binary(Lt, &not_positive, a);
            return self.select(&positive, &raw, &zero);
        }
        let (fits, max) = (self.with_float(Lt, a, to.sign_bit() as f64), self.constant(to, !to.sign_bit()));
        let (capped, is_number) = (self.select(&fits, &raw, &max), self.binary(Eq, a, a));
        self.select(&is_number, &capped, &zero)
    }

    /// Applies a conversion to each half of a group, where it changes the width.
    fn resize(&mut self, encoding: Encoding, a: &Group, to: Type) -> Group {
        match (&a.parts[..], to.bits()) {
            (&[whole], 64) => {
                let halves = [whole, self.helper(Helper::UpperHalf, a.ty, &[whole])];
                Group::new(to, halves.iter().map(|&half| self.plain(encoding, to, &[half])).collect())
            }
            ([_, _], 32) => {
                let halves = self.each_part(encoding, &[a], to).parts;
                Group::new(to, smallvec![self.helper(Helper::JoinHalves, to, &halves)])
            }
            _ => self.each_part(encoding, &[a], to),
        }
    }

    /// An integer below 2^52 added to 2^52 is exactly the low bits of the sum, which converts either way.
    fn convert_on_avx2(&mut self, op: Op, a: &Group, to: Type) -> Group {
        match (a.ty, to) {
            (I64, I32) => {
                let shuffled = self.helper(Helper::ShuffleLow, to, &a.parts);
                Group::new(to, smallvec![self.helper(Helper::UnshuffleLow, to, &[shuffled])])
            }
            (I32, _) => {
                let wide = self.convert(ConvertU, a, I64);
                let biased = self.with(Or, &wide, TWO_TO_52.to_bits()).bitcast(F64);
                let exact = self.with_float(Sub, &biased, TWO_TO_52);
                if to == F64 { exact } else { self.convert(Convert, &exact, to) }
            }
            (I64, F64) => {
                let (two_to_84, sign) = (TWO_TO_52 * (1_u64 << 32) as f64, if op == Convert { 1_u64 << 31 } else { 0 });
                let (high, low) = (self.with(ShrU, a, 32), self.with(And, a, u32::MAX.into()));
                let high = self.with(Xor, &high, two_to_84.to_bits() | sign).bitcast(F64);
                let low = self.with(Or, &low, TWO_TO_52.to_bits()).bitcast(F64);
                let high = self.with_float(Sub, &high, two_to_84 + (sign << 32) as f64 + TWO_TO_52);
                self.binary(Add, &high, &low)
            }
            (I64, _) => {
                // Rounding twice is harmless only where the first is exact.
                let double = self.convert(op, a, F64);
                let (usual, size) = (self.convert(Convert, &double, to), self.apply(Abs, &[&double], F64));
                let large = self.beyond(&size, TWO_TO_52);
                self.patch(op, &large, &usual, &[a])
            }
            _ => {
                let double = if a.ty == F64 { a.clone() } else { self.convert(Convert, a, F64) };
                let mut whole = self.apply(Trunc, &[&double], F64);
                if op == ConvertU {
                    whole = self.with_float(Max, &whole, 0.0);
                }
                let bias = 1.5 * TWO_TO_52;
                let biased = self.with_float(Add, &whole, bias).bitcast(I64);
                let (wide, size) = (self.with(Sub, &biased, bias.to_bits()), self.apply(Abs, &[&whole], F64));
                let usual = if to == I64 { wide } else { self.convert(Convert, &wide, I32) };
                let large = self.beyond(&size, if to == I64 { TWO_TO_52 / 2.0 } else { u32::MAX.into() });
                self.patch(op, &large, &usual, &[a])
            }
        }
    }

    /// Whether `size` is at least `limit`, or NaN.
    fn beyond(&mut self, size: &Group, limit: f64) -> Group {
        let within = self.with_float(Lt, size, limit);
        self.apply(Not, &[&within], Bool)
    }
}
