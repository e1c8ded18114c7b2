//! Explicit vectors of entries, for the loops that the compiler vectorises poorly, as it does most on complex numbers.

use bytemuck::Pod;
use num_complex::Complex;
use pulp::{Arch, Simd};

/// The widest vectors that may be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VectorWidth {
    #[default]
    Any,
    AtMost256Bits,
}

impl VectorWidth {
    pub(crate) fn arch(self) -> Arch {
        #[cfg(target_arch = "x86_64")]
        if let (Self::AtMost256Bits, Some(avx2)) = (self, pulp::x86::V3::try_new()) {
            return Arch::V3(avx2);
        }
        Arch::new()
    }
}

/// The arithmetic on vectors of `T`, in which a complex number's parts lie side by side.
pub trait Vectors<T> {
    type Vector<S: Simd>: Pod;

    fn splat<S: Simd>(simd: S, entry: T) -> Self::Vector<S>;
    fn product<S: Simd>(simd: S, factors: [Self::Vector<S>; 2]) -> Self::Vector<S>;
    fn fused<S: Simd>(simd: S, factors: [Self::Vector<S>; 2], sum: Self::Vector<S>) -> Self::Vector<S>;
    /// With the first factor conjugated.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    fn conj_fused<S: Simd>(simd: S, factors: [Self::Vector<S>; 2], sum: Self::Vector<S>) -> Self::Vector<S>;
}

macro_rules! vectors {
    ($($entry:ty: $vector:ident, $splat:ident, $mul:ident, $mul_add:ident, $conj_mul_add:ident;)*) => {$(
        impl Vectors<Self> for $entry {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn splat<S: Simd>(simd: S, entry: Self) -> S::$vector {
                simd.$splat(entry)
            }

            #[inline(always)]
            fn product<S: Simd>(simd: S, [a, b]: [S::$vector; 2]) -> S::$vector {
                simd.$mul(a, b)
            }

            #[inline(always)]
            fn fused<S: Simd>(simd: S, [a, b]: [S::$vector; 2], sum: S::$vector) -> S::$vector {
                simd.$mul_add(a, b, sum)
            }

            #[inline(always)]
            fn conj_fused<S: Simd>(simd: S, [a, b]: [S::$vector; 2], sum: S::$vector) -> S::$vector {
                simd.$conj_mul_add(a, b, sum)
            }
        }
    )*};
}

vectors! {
    f32: f32s, splat_f32s, mul_f32s, mul_add_e_f32s, mul_add_e_f32s;
    f64: f64s, splat_f64s, mul_f64s, mul_add_e_f64s, mul_add_e_f64s;
    Complex<f32>: c32s, splat_c32s, mul_e_c32s, mul_add_e_c32s, conj_mul_add_e_c32s;
    Complex<f64>: c64s, splat_c64s, mul_e_c64s, mul_add_e_c64s, conj_mul_add_e_c64s;
}
