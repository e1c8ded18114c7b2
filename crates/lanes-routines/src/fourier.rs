//! Fourier transforms of one line, scaled as NumPy's are.

use std::sync::{Mutex, OnceLock, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustfft::{FftDirection, FftPlanner};
use serde::{Deserialize, Serialize};

use crate::dense::Real;
use crate::memory::{self, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transform {
    Forward,
    Inverse,
    /// To the first half of the spectrum.
    FromReal,
    /// From the first half of the spectrum.
    ToReal,
}

impl Transform {
    /// How many floats the operand and the result of a line of this length have.
    pub fn reals(self, len: usize) -> [usize; 2] {
        let half = (len / 2 + 1).saturating_mul(2);
        match self {
            Self::Forward | Self::Inverse => [len.saturating_mul(2); 2],
            Self::FromReal => [len, half],
            Self::ToReal => [half, len],
        }
    }
}

type Line<T> = Box<dyn Fn(&[T], &mut [T]) -> Result + Send + Sync>;

/// A transform whose tables are made for its first line, so that one which nobody runs takes no memory.
pub struct Plan<T> {
    transform: Transform,
    len: usize,
    line: OnceLock<Line<T>>,
    planning: Mutex<()>,
}

impl<T: Real> Plan<T> {
    pub fn new(transform: Transform, len: usize) -> Self {
        Self { transform, len, line: OnceLock::new(), planning: Mutex::new(()) }
    }

    pub fn run(&self, operand: &[T], result: &mut [T]) -> Result {
        self.line.get().map_or_else(|| self.plan(), Ok)?(operand, result)
    }

    /// rustfft cannot report a lack of memory. Other threads wait, so that they do not take the room that was found.
    #[cold]
    fn plan(&self) -> Result<&Line<T>> {
        let _alone = self.planning.lock().unwrap_or_else(PoisonError::into_inner);
        if self.line.get().is_none() {
            memory::check_room(planning_entries(self.len).saturating_mul(size_of::<Complex<T>>()))?;
        }
        Ok(self.line.get_or_init(|| plan(self.transform, self.len)))
    }
}

/// The most complex numbers that planning holds at once. A large prime factor takes Bluestein's or Rader's algorithm,
/// which transforms a table up to three times its length while it is planned.
fn planning_entries(len: usize) -> usize {
    let without = |mut rest: usize, prime: usize| {
        while rest > 1 && rest.is_multiple_of(prime) {
            rest /= prime;
        }
        rest
    };
    let rough = [2, 3, 5, 7, 11].into_iter().fold(len, without);
    len.saturating_mul(3).saturating_add(rough.saturating_mul(10))
}

fn plan<T: Real>(transform: Transform, len: usize) -> Line<T> {
    const FITS: &str = "the line has the planned length";
    let share = T::one() / T::from_usize(len).expect("any count is near a float");
    let average = move |entries: &mut [T]| entries.iter_mut().for_each(|entry| *entry *= share);
    match transform {
        Transform::Forward | Transform::Inverse => {
            let is_inverse = transform == Transform::Inverse;
            let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
            let fft = FftPlanner::new().plan_fft(len, direction);
            Box::new(move |signal, spectrum| {
                let mut scratch = memory::zeros(fft.get_inplace_scratch_len())?;
                spectrum.copy_from_slice(signal);
                fft.process_with_scratch(cast_slice_mut::<T, Complex<T>>(spectrum), &mut scratch);
                if is_inverse {
                    average(spectrum);
                }
                Ok(())
            })
        }
        Transform::FromReal => {
            let fft = RealFftPlanner::new().plan_fft_forward(len);
            Box::new(move |signal, spectrum| {
                let (mut signal, mut scratch) =
                    (memory::collect(signal.iter().copied())?, memory::zeros(fft.get_scratch_len())?);
                fft.process_with_scratch(&mut signal, cast_slice_mut(spectrum), &mut scratch).expect(FITS);
                Ok(())
            })
        }
        Transform::ToReal => {
            let fft = RealFftPlanner::new().plan_fft_inverse(len);
            Box::new(move |spectrum, signal| {
                let mut spectrum = memory::collect(cast_slice::<T, Complex<T>>(spectrum).iter().copied())?;
                // No real signal has these imaginary parts, and NumPy ignores them.
                spectrum[0].im = T::zero();
                if len.is_multiple_of(2) {
                    spectrum[len / 2].im = T::zero();
                }
                fft.process_with_scratch(&mut spectrum, signal, &mut memory::zeros(fft.get_scratch_len())?)
                    .expect(FITS);
                average(signal);
                Ok(())
            })
        }
    }
}
