//! Counts what the machine code of one element does.

use lanes_routines::{Method, Routine};
use rustc_hash::FxHashSet;

use super::chains::{Chain, carried_chain, updated_cells};
use super::{Amounts, MOST_TIMES, THREADS, Term, TripCounts, Work, unpacked_matrices, with_shared_matrix};
use crate::ir::{ArrayId, Block, Callee, Inst, Invoke, Program, Space, Value};
use crate::passes::{SweepWork, Sweeps, steps_of_part};

/// With fewer vectors at once, a product with a packed matrix waits for its own sums.
const FULL_BLOCK: f64 = 6.0;
const OWN_CACHE_BYTES: usize = 1 << 20;
/// A core does about so many other operations in each cycle that it waits.
const OVERLAPPED: f64 = 6.0;
/// The share of its time that work takes when two threads do it, and its data goes from one's cache to the other's.
const HELPED: f64 = 0.6;

struct Counter<'a> {
    program: &'a Program,
    trips: TripCounts<'a>,
    sweeps: Sweeps,
    elements: usize,
    packed: FxHashSet<ArrayId>,
    unpacked: FxHashSet<ArrayId>,
    /// Whether a thread is idle, and could help with what is being counted.
    has_helper: bool,
    work: Work,
}

pub(super) fn count(program: &Program, elements: usize) -> Work {
    let trips = TripCounts::of(program);
    let sweeps = Sweeps::of(program, &trips.indices);
    let (unpacked, (packed, work)) = (unpacked_matrices(program, &trips, elements), Default::default());
    let mut counter =
        Counter { program, trips, sweeps, elements, packed, unpacked, has_helper: elements < THREADS, work };
    counter.work.each.add(Term::Element, 1.0);
    counter.insts(&program.body, 1.0);
    counter.work
}

impl Counter<'_> {
    fn insts(&mut self, insts: &[Inst], times: f64) {
        for inst in insts {
            if self.has_helper && self.is_shared(inst) {
                self.has_helper = false;
                self.insts(std::slice::from_ref(inst), times * HELPED);
                self.work.each.add(Term::Fork, times);
                self.has_helper = true;
                continue;
            }
            if let Inst::ForEach(each) = inst
                && let Some(&work) = self.sweeps.work(each)
            {
                self.sweep(work, times);
                continue;
            }
            let (each, inside) = (&mut self.work.each, (times * self.trips.per_block(inst)).min(MOST_TIMES));
            match inst {
                Inst::Apply { op, .. } => {
                    each.add(Term::ScalarOperation, times);
                    each.add(Term::CostlyOperation, times * (op.cost() as f64 - 1.0));
                }
                Inst::Invoke(invoke) => self.invoke(invoke, times),
                Inst::ForEach(each) => self.steps(&each.params, &each.body, inside),
                Inst::Loop(repeat) => self.steps(&repeat.params, &repeat.body, inside),
                Inst::Switch(_) => each.add(Term::Branch, times),
                _ => each.add(Term::ScalarAccess, times),
            }
            inst.blocks().iter().for_each(|block| self.insts(&block.insts, inside));
        }
    }

    fn is_shared(&self, inst: &Inst) -> bool {
        match inst {
            Inst::ForEach(each) => steps_of_part(self.program, &self.sweeps, each).is_some(),
            Inst::Invoke(invoke) => matches!(invoke.callee, Callee::Library(routine) if routine.has_parts()),
            _ => false,
        }
    }

    fn steps(&mut self, params: &[Value], body: &Block, times: f64) {
        self.work.each.add(Term::ScalarOperation, times);
        let updated = updated_cells(body);
        let chain = carried_chain(self.program, &self.trips.indices, params, body, &updated);
        self.work.each.add(Term::Latency, times * waited(chain, body));
        self.work.each.add(Term::ChainedLoad, times * chain.loads as f64);
        self.work.each.add(Term::ForwardedLoad, times * chain.forwarded as f64);
        self.work.each.add(Term::UpdatedCell, times * updated.len() as f64);
        self.work.each.add(Term::ChainedSweep, times * chain.sweeps as f64);
    }

    fn sweep(&mut self, work: SweepWork, times: f64) {
        let levels = [Term::FirstLevelAccess, Term::SecondLevelAccess, Term::DistantAccess];
        let others = [
            (Term::Sweep, 1.0),
            (Term::Merge, work.merges),
            (Term::VectorOperation, work.operations),
            (Term::GatheredLane, work.gathered[0]),
            (Term::DistantLane, work.gathered[1] + work.gathered[2]),
            (Term::ScatteredLane, work.scattered),
            (Term::DistantDouble, work.distant_doubles),
        ];
        for (term, amount) in levels.into_iter().zip(work.accesses).chain(others) {
            self.work.each.add(term, times * amount);
        }
    }

    fn invoke(&mut self, invoke: &Invoke, times: f64) {
        let each = &mut self.work.each;
        let (Callee::Library(routine), Some((product, id))) = (invoke.callee, with_shared_matrix(self.program, invoke))
        else {
            return add_routine(each, self.program, invoke, times);
        };
        add_arrays(each, self.program, invoke, times);
        let matrix = self.program.array(id);
        let vectors = product.rows as f64 * self.elements.div_ceil(THREADS) as f64;
        if matrix.bytes() > OWN_CACHE_BYTES {
            let sharers = self.elements.div_ceil(THREADS).clamp(1, FULL_BLOCK as usize);
            each.add(Term::StreamedEntry, times * (matrix.bytes() / 4 / sharers) as f64);
        }
        if self.unpacked.contains(&id) {
            return each.add(Term::UnpackedProduct, times * work(routine));
        }
        if self.packed.insert(id) {
            self.work.once.add(Term::PackedEntry, matrix.len as f64);
        }
        each.add(Term::IdleProduct, times * work(routine) * (FULL_BLOCK / vectors.max(1.0) - 1.0));
        each.add(Term::PackedProduct, times * work(routine));
    }
}

/// For how many cycles a step waits with nothing else to do.
pub(super) fn waited(chain: Chain, body: &Block) -> f64 {
    chain.cycles as f64 - body.insts.iter().map(Inst::cost).sum::<usize>() as f64 / OVERLAPPED
}

/// A routine that one element runs by itself, so many times.
pub(super) fn add_routine(amounts: &mut Amounts, program: &Program, invoke: &Invoke, times: f64) {
    add_arrays(amounts, program, invoke, times);
    // Of a plugin's handler, all that is known is that it goes over its arrays.
    let Callee::Library(routine) = invoke.callee else { return };
    let term = match routine.method {
        Method::Product(_) => Term::Product,
        method if method.is_spectrum() => Term::Spectrum,
        Method::Fourier(..) => Term::Fourier,
        Method::SparseProduct(_) | Method::SegmentSums { .. } => Term::SparseProduct,
        Method::Sort { .. } | Method::SortOrder { .. } => Term::Sort,
        _ => Term::Factorisation,
    };
    amounts.add(term, times * work(routine));
}

fn add_arrays(amounts: &mut Amounts, program: &Program, invoke: &Invoke, times: f64) {
    let arrays = invoke.operands.iter().chain(&invoke.results).map(|&id| program.array(id));
    let own = arrays.filter(|array| !array.space.is_shared() && !matches!(array.space, Space::Sum(_)));
    let term = match invoke.callee {
        Callee::Library(Routine {
            method:
                Method::Product(_)
                | Method::SparseProduct(_)
                | Method::SegmentSums { .. }
                | Method::Sort { .. }
                | Method::SortOrder { .. },
            ..
        }) => Term::ProductEntry,
        Callee::Library(Routine { method, .. }) if method.is_spectrum() => Term::SpectrumEntry,
        Callee::Library(Routine { method: Method::Fourier(..), .. }) => Term::FourierEntry,
        _ => Term::RoutineEntry,
    };
    amounts.add(Term::Routine, times);
    // A spectrum's steps wait for divisions and roots, of which a complex matrix takes no more.
    let parts = match invoke.callee {
        Callee::Library(routine) if term == Term::SpectrumEntry => routine.field.parts(),
        _ => 1,
    };
    amounts.add(term, times * own.map(|array| (array.bytes() / parts) as f64 / 4.0).sum::<f64>());
}

pub(super) fn work(routine: Routine) -> f64 {
    routine.work() * (routine.precision.bytes() / 4) as f64
}
