//! Products, factorisations and Fourier transforms of one element's arrays, on the calling thread.
//!
//! Arrays are bytes, aligned to their entries. A matrix is row-major, unless its method works [by
//! columns](Method::is_by_columns). This crate uses no other of the project's, so that its
//! libraries are instantiated once and not at every change to the compiler.

#![forbid(unsafe_code)]

mod dense;
mod factors;
mod fourier;
mod memory;
mod packed;
mod product;
mod reflections;
mod spectra;
mod sums;

pub use factors::Triangular;
pub use fourier::Transform;
pub use memory::OutOfMemory;
pub use packed::{PackedMatrix, VectorWidth};
pub use product::Product;
pub use sums::SumOfProducts;

use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{cast_slice as read, cast_slice_mut as write};
use serde::{Deserialize, Serialize};

use dense::Real;
use memory::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::Single) { 4 } else { 8 }
    }
}

/// What is done to each member of a batch. Operands and results are those of LAPACK's routine, where one is named;
/// pivots and `info` are `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    Product(Product),
    /// `potrf`: from the lower triangle of `a` to its factor and `info`.
    Cholesky {
        size: usize,
    },
    /// `getrf`: from `a` to the factors, the pivots and `info`.
    Lu {
        rows: usize,
        columns: usize,
    },
    /// `trsm`: from `a` and `b` to the solution.
    Triangular(Triangular),
    /// `gtsv`: from the three diagonals and `b` to the solution and `info`.
    Tridiagonal {
        size: usize,
        columns: usize,
    },
    /// `geqrf`: from `a` to the reflectors beneath `r`, and their scales.
    Qr {
        rows: usize,
        columns: usize,
    },
    /// `orgqr`: from reflectors and their scales to `q`.
    FormQ {
        rows: usize,
        columns: usize,
        reflectors: usize,
    },
    /// `ormqr` on the left: from reflectors, their scales and `c` to `q c`. The shapes are the reflectors' and `c`'s.
    ApplyQ {
        rows: usize,
        columns: [usize; 2],
        reflectors: usize,
        transposed: bool,
    },
    /// `syevd`: from `a` to the vectors, the values and `info`.
    Eigen {
        size: usize,
        lower: bool,
        vectors: bool,
    },
    /// `gesdd`: from `a` to the values, `u`, `vᵀ` and `info`. The vectors are so many columns and rows, perhaps none.
    Singular {
        rows: usize,
        columns: usize,
        vectors: [usize; 2],
    },
    Fourier(Transform, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routine {
    pub method: Method,
    pub precision: Precision,
    /// How many problems lie one after the other in every operand and result.
    pub batch: usize,
}

/// The size of one member's part of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Reals(usize),
    Integers(usize),
}

impl Method {
    /// Those of the operands, and those of the results. A size that overflows fits no array.
    pub fn extents(self) -> [Vec<Extent>; 2] {
        let (matrix, vector) = (|rows: usize, columns| Extent::Reals(rows.saturating_mul(columns)), Extent::Reals);
        let info = Extent::Integers(1);
        match self {
            Self::Product(Product { rows, depth, columns, .. }) => {
                [vec![matrix(rows, depth), matrix(depth, columns)], vec![matrix(rows, columns)]]
            }
            Self::Cholesky { size } => [vec![matrix(size, size)], vec![matrix(size, size), info]],
            Self::Lu { rows, columns } => {
                [vec![matrix(rows, columns)], vec![matrix(rows, columns), Extent::Integers(rows.min(columns)), info]]
            }
            Self::Triangular(system) => {
                let b = matrix(system.rows, system.columns);
                [vec![matrix(system.size(), system.size()), b], vec![b]]
            }
            Self::Tridiagonal { size, columns } => [
                vec![vector(size), vector(size), vector(size), matrix(size, columns)],
                vec![matrix(size, columns), info],
            ],
            Self::Qr { rows, columns } => {
                [vec![matrix(rows, columns)], vec![matrix(rows, columns), vector(rows.min(columns))]]
            }
            Self::FormQ { rows, columns, reflectors } => {
                [vec![matrix(rows, columns), vector(reflectors)], vec![matrix(rows, columns)]]
            }
            Self::ApplyQ { rows, columns: [own, others], reflectors, .. } => {
                [vec![matrix(rows, own), vector(reflectors), matrix(rows, others)], vec![matrix(rows, others)]]
            }
            Self::Eigen { size, .. } => [vec![matrix(size, size)], vec![matrix(size, size), vector(size), info]],
            Self::Singular { rows, columns, vectors: [left, right] } => [
                vec![matrix(rows, columns)],
                vec![vector(rows.min(columns)), matrix(rows, left), matrix(right, columns), info],
            ],
            Self::Fourier(transform, len) => transform.reals(len).map(|reals| vec![vector(reals)]),
        }
    }

    /// Whether its matrices are column-major. The caller can often transpose them as it makes them, for nothing.
    pub fn is_by_columns(self) -> bool {
        !matches!(self, Self::Product(_) | Self::Triangular(_) | Self::Tridiagonal { .. } | Self::Fourier(..))
    }

    /// Roughly how many multiplications it takes.
    pub fn work(self) -> f64 {
        let cube = |rows: usize, columns: usize| rows as f64 * columns as f64 * rows.min(columns) as f64;
        match self {
            Self::Product(Product { rows, depth, columns, .. }) => rows as f64 * depth as f64 * columns as f64,
            Self::Cholesky { size } => cube(size, size) / 6.0,
            Self::Lu { rows, columns } => cube(rows, columns) / 3.0,
            Self::Triangular(system) => system.rows as f64 * system.columns as f64 * system.size() as f64 / 2.0,
            Self::Qr { rows, columns } | Self::FormQ { rows, columns, .. } => cube(rows, columns),
            Self::ApplyQ { rows, columns, reflectors, .. } => 2.0 * rows as f64 * columns[1] as f64 * reflectors as f64,
            // Each step waits for a division.
            Self::Tridiagonal { size, columns } => size as f64 * (64.0 + 4.0 * columns as f64),
            Self::Eigen { size, .. } => 5.0 * cube(size, size),
            Self::Singular { rows, columns, .. } => 10.0 * cube(rows, columns),
            Self::Fourier(_, len) => 2.0 * len as f64 * (len as f64).log2(),
        }
    }
}

/// Fills the results of one member of the batch from its operands.
type Member = Box<dyn Fn(&[&[u8]], &mut [&mut [u8]]) -> Result + Send + Sync>;

/// A routine that keeps the tables that it needs from its first run on.
pub struct Prepared {
    batch: usize,
    member: Member,
}

impl Routine {
    pub fn prepare(self) -> Prepared {
        let member = match self.precision {
            Precision::Single => member::<f32>(self.method),
            Precision::Double => member::<f64>(self.method),
        };
        Prepared { batch: self.batch, member }
    }
}

impl Prepared {
    /// Once `stop` is set, the rest of a batch is left unwritten.
    ///
    /// # Panics
    /// If the arrays are misaligned, or have not the routine's [extents](Method::extents).
    pub fn run(&self, operands: &[&[u8]], results: &mut [&mut [u8]], stop: &AtomicBool) -> Result {
        if self.batch == 1 {
            return (self.member)(operands, results);
        }
        for member in (0..self.batch).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let part = |len: usize| member * (len / self.batch)..(member + 1) * (len / self.batch);
            let operands: Vec<_> = operands.iter().map(|bytes| &bytes[part(bytes.len())]).collect();
            let results = results.iter_mut().map(|bytes| (part(bytes.len()), bytes));
            let mut results: Vec<_> = results.map(|(part, bytes)| &mut bytes[part]).collect();
            (self.member)(&operands, &mut results)?;
        }
        Ok(())
    }
}

fn member<T: Real>(method: Method) -> Member {
    if let Method::Fourier(transform, len) = method {
        let plan = fourier::Plan::<T>::new(transform, len);
        return Box::new(move |operands, results| plan.run(read(operands[0]), write(results[0])));
    }
    Box::new(move |operands, results| run_on_matrices::<T>(method, operands, results))
}

fn run_on_matrices<T: Real>(method: Method, operands: &[&[u8]], results: &mut [&mut [u8]]) -> Result {
    if !matches!(method, Method::Tridiagonal { .. }) {
        memory::reserve_packing()?;
    }
    let report = |info: &mut [u8], code: usize| info.copy_from_slice(&(code as i32).to_ne_bytes());
    match (method, operands, results) {
        (Method::Product(product), [a, b], [c]) => product.run::<T>(read(a), read(b), write(c)),
        (Method::Cholesky { size }, [a], [factor, info]) => {
            report(info, factors::cholesky::<T>(size, read(a), write(factor))?);
        }
        (Method::Lu { rows, columns }, [a], [lu, pivots, info]) => {
            report(info, factors::lu::<T>([rows, columns], read(a), write(lu), write(pivots))?);
        }
        (Method::Triangular(system), [a, b], [x]) => system.solve::<T>(read(a), read(b), write(x)),
        (Method::Tridiagonal { .. }, [below, main, above, b], [x, info]) => {
            x.copy_from_slice(b);
            report(info, factors::solve_tridiagonal::<T>([read(below), read(main), read(above)], write(x))?);
        }
        (Method::Qr { rows, .. }, [a], [qr, scales]) => {
            qr.copy_from_slice(a);
            reflections::qr::<T>(rows, write(qr), write(scales))?;
        }
        (Method::FormQ { rows, .. }, [qr, scales], [q]) => {
            reflections::form_q::<T>(rows, read(qr), read(scales), write(q))?;
        }
        (Method::ApplyQ { rows, transposed, .. }, [qr, scales, c], [product]) => {
            product.copy_from_slice(c);
            reflections::apply_q::<T>(rows, read(qr), read(scales), transposed, write(product))?;
        }
        (Method::Eigen { lower, vectors, .. }, [a], [u, values, info]) => {
            let converged =
                spectra::eigen::<T>(lower, read(a), write(values), if vectors { write(u) } else { &mut [] })?;
            report(info, usize::from(!converged));
        }
        (Method::Singular { rows, columns, .. }, [a], [values, u, vt, info]) => {
            let converged = spectra::singular::<T>([rows, columns], read(a), write(values), write(u), write(vt))?;
            report(info, usize::from(!converged));
        }
        _ => panic!("the arrays are not those of {method:?}"),
    }
    Ok(())
}
