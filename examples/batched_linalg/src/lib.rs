//! Batched linear algebra for JAX. Each function handles one matrix; `xla-ffi` does the rest.
#![forbid(unsafe_code)]

mod cholesky;
mod tridiagonal;

xla_ffi::export!(tridiagonal::tridiagonal_solve, cholesky::cholesky);
