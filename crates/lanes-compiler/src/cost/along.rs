//! Counts what the machine code of one element does.

use lanes_routines::{Method, Routine};
use rustc_hash::FxHashSet;

use super::chains::{carried_chain, updated_cells};
use super::{MOST_TIMES, THREADS, Term, TripCounts, Work};
use crate::ir::{ArrayId, Block, Callee, Inst, Invoke, Program, Space, Value};
use crate::passes::{SweepWork, Sweeps};

/// With fewer vectors at once, a product with a packed matrix waits for its own sums.
const FULL_BLOCK: f64 = 6.0;
const OWN_CACHE_BYTES: usize = 1 << 20;
/// A core does about so many other operations while it waits for one.
const OVERLAPPED: f64 = 12.0;

struct Counter<'a> {
    program: &'a Program,
    trips: TripCounts<'a>,
    sweeps: Sweeps,
    elements: usize,
    packed: FxHashSet<ArrayId>,
    work: Work,
}

pub(super) fn count(program: &Program, elements: usize) -> Work {
    let trips = TripCounts::of(program);
    let sweeps = Sweeps::of(program, &trips.indices);
    let mut counter = Counter { program, trips, sweeps, elements, packed: FxHashSet::default(), work: Work::default() };
    counter.work.each.add(Term::Element, 1.0);
    counter.insts(&program.body, 1.0);
    counter.work
}

impl Counter<'_> {
    fn insts(&mut self, insts: &[Inst], times: f64) {
        for inst in insts {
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

    fn steps(&mut self, params: &[Value], body: &Block, times: f64) {
        self.work.each.add(Term::ScalarOperation, times);
        let updated = updated_cells(body);
        let chain = carried_chain(self.program, &self.trips.indices, params, body, &updated);
        let waited = chain.operations as f64 - body.insts.iter().map(Inst::cost).sum::<usize>() as f64 / OVERLAPPED;
        self.work.each.add(Term::Latency, times * waited);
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
        let array = |id: &ArrayId| self.program.array(*id);
        let is_shared = |id: &ArrayId| matches!(array(id).space, Space::Shared(_) | Space::Table(_));
        let is_own = |id: &&ArrayId| !is_shared(id) && !matches!(array(id).space, Space::Sum(_));
        let entries =
            invoke.operands.iter().chain(&invoke.results).filter(is_own).map(|id| array(id).bytes() as f64 / 4.0);
        self.work.each.add(Term::Routine, times);
        let of_entries = match invoke.callee {
            Callee::Library(Routine { method: Method::Product(_), .. }) => Term::ProductEntry,
            Callee::Library(Routine { method: Method::Eigen { .. } | Method::Singular { .. }, .. }) => {
                Term::SpectrumEntry
            }
            Callee::Library(Routine { method: Method::Fourier(..), .. }) => Term::FourierEntry,
            _ => Term::RoutineEntry,
        };
        self.work.each.add(of_entries, times * entries.sum::<f64>());
        // Of a plugin's handler, all that is known is that it goes over its arrays.
        let Callee::Library(Routine { method, precision, batch }) = invoke.callee else { return };
        let work = method.work() * (batch * precision.bytes() / 4) as f64;
        let term = match method {
            Method::Product(product) if batch == 1 && is_shared(&invoke.operands[1]) => {
                if self.packed.insert(invoke.operands[1]) {
                    self.work.once.add(Term::PackedEntry, array(&invoke.operands[1]).len as f64);
                }
                let vectors = product.rows as f64 * self.elements.div_ceil(THREADS) as f64;
                let matrix = array(&invoke.operands[1]);
                if matrix.bytes() > OWN_CACHE_BYTES {
                    let sharers = self.elements.div_ceil(THREADS).clamp(1, FULL_BLOCK as usize);
                    self.work.each.add(Term::StreamedEntry, times * (matrix.bytes() / 4 / sharers) as f64);
                }
                self.work.each.add(Term::IdleProduct, times * work * (FULL_BLOCK / vectors.max(1.0) - 1.0));
                Term::PackedProduct
            }
            Method::Product(_) => Term::Product,
            Method::Eigen { .. } | Method::Singular { .. } => Term::Spectrum,
            Method::Fourier(..) => Term::Fourier,
            _ => Term::Factorisation,
        };
        self.work.each.add(term, times * work);
    }
}
