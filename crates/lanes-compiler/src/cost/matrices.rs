//! Which shared matrices are worth packing.

use lanes_routines::{Field, Method, Product, Routine};
use rustc_hash::{FxHashMap, FxHashSet};

use super::TripCounts;
use crate::ir::{ArrayId, Callee, Inst, Invoke, Program};
use crate::thresholds::routines::{STREAMED, UNPACKED};

/// The product and its matrix, if it takes a list of vectors through a real matrix that all elements share.
pub fn with_shared_matrix(program: &Program, invoke: &Invoke) -> Option<(Product, ArrayId)> {
    let Callee::Library(Routine { method: Method::Product(product), field: Field::Real, batch: 1, .. }) = invoke.callee
    else {
        return None;
    };
    let has_vectors = (product.rows == 1 || !product.transposed[0]) && product.depth.min(product.columns) > 0;
    let adds = program.array(invoke.results[0]).space.is_result();
    (has_vectors && !adds && program.array(invoke.operands[1]).space.is_shared())
        .then_some((product, invoke.operands[1]))
}

/// Those that a call of so many elements reads where they lie.
pub fn unpacked_matrices(program: &Program, trips: &TripCounts, elements: usize) -> FxHashSet<ArrayId> {
    // For each matrix: its vectors in the whole call, the most at a time, and its shortest lines.
    let mut uses = FxHashMap::<ArrayId, (f64, usize, usize)>::default();
    trips.weigh(&program.body, 1.0, &mut |inst, times| {
        let Inst::Invoke(invoke) = inst else { return };
        let Some((product, matrix)) = with_shared_matrix(program, invoke) else { return };
        let vectors = product.rows.saturating_mul(elements);
        let line = if product.transposed[1] { product.depth } else { product.columns };
        let known = uses.entry(matrix).or_insert((0.0, 0, line));
        *known = (known.0 + times * vectors as f64, known.1.max(vectors), known.2.min(line));
    });
    uses.retain(|&matrix, &mut (all, at_a_time, line)| {
        all <= UNPACKED[0] as f64 && line >= UNPACKED[1]
            || at_a_time <= STREAMED[0] && program.array(matrix).bytes() > STREAMED[1]
    });
    uses.into_keys().collect()
}
