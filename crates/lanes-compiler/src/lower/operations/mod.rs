//! The operations that need nothing but their operands.

mod csr;
mod lapack;
mod library;
mod products;
mod shapes;
mod sparse;
