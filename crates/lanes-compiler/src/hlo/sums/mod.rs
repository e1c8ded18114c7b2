//! Takes each summed result apart into terms, and has each term added to the sum where it arises.
//!
//! The cotangent of a table is a few entries scattered into zeros, then added up through branches and loops. Once its
//! terms go straight to the sum nothing reads the whole array, and pruning removes it. Should something else read it,
//! it is simply still computed, so the rewrite needs no proof that it is the only reader.

mod linear;

pub use linear::Step;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Graph, Id, Ids, Kind, Op, Region};
use linear::{Fill, Linearity};

/// An array this small is added whole, unless its terms have fewer entries.
const SMALL: usize = 256;
/// How many operations a term may be taken through, which bounds the recursion.
const LONGEST_PATH: usize = 64;

/// An array, and the steps that take it to the sum, last first. A step is named by the result of its operation and
/// the number of the operand that goes through it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Term {
    leaf: Id,
    path: Vec<(Id, usize)>,
}

/// A region: the first result of the operation that holds it, and its number there. The main function has none.
type Home = Option<(Id, usize)>;

struct Splitter<'g, 'm> {
    linear: Linearity<'g, 'm>,
    placed: Vec<(Home, Term)>,
    /// Values that are used twice can have exponentially many terms. When this runs out, they are added whole.
    budget: usize,
}

pub fn accumulate_in_place(graph: &mut Graph) {
    if !graph.results.iter().any(|&(_, summed)| summed) {
        return;
    }
    let mut splitter = Splitter { linear: Linearity::new(graph), placed: Vec::new(), budget: 64 * graph.types.len() };
    let (mut additions, mut returns) = (FxHashMap::<Home, Vec<Op>>::default(), Ids::new());
    for (result, (&leaf, &(_, summed))) in graph.main.returns.iter().zip(&graph.results).enumerate() {
        if !summed {
            returns.push(leaf);
            continue;
        }
        for (home, term) in splitter.split(leaf) {
            let steps: Vec<_> = term.path.iter().rev().map(|&step| splitter.linear.step(step)).collect();
            let args = std::iter::once(term.leaf).chain(steps.iter().flat_map(Step::reads).copied()).collect();
            let kind = Rc::new(Kind::Accumulate { result, steps });
            let op =
                Op { kind, args, results: Ids::new(), regions: Vec::new(), first_id: 0, name: "a sum", line: None };
            additions.entry(home).or_default().push(op);
        }
    }
    graph.main.returns = returns;
    append(&mut graph.main, None, &mut additions);
}

fn append<'m>(region: &mut Region<'m>, home: Home, additions: &mut FxHashMap<Home, Vec<Op<'m>>>) {
    for op in &mut region.ops {
        let Some(&first) = op.results.first() else { continue };
        op.regions.iter_mut().enumerate().for_each(|(i, inner)| append(inner, Some((first, i)), additions));
    }
    region.ops.extend(additions.remove(&home).into_iter().flatten());
}

impl Splitter<'_, '_> {
    /// The terms of a result, each with the region at whose end it is to be added.
    fn split(&mut self, leaf: Id) -> Vec<(Home, Term)> {
        let whole = Term { leaf, path: Vec::new() };
        let terms = self.expand(whole.clone(), 0, 0);
        let mut placed = std::mem::take(&mut self.placed);
        placed.extend(terms.into_iter().map(|term| (None, term)));
        let entries =
            placed.iter().fold(0_usize, |sum, (_, term)| sum.saturating_add(self.linear.types[term.leaf].len()));
        let len = self.linear.types[leaf].len();
        if len <= SMALL && entries >= len { vec![(None, whole)] } else { placed }
    }

    /// Terms that add up to `whole`, less those that it places inside branches and loops. It looks only into those
    /// whose results are numbered `floor` or more: earlier ones run whether or not the current region does.
    fn expand(&mut self, whole: Term, floor: Id, depth: usize) -> Vec<Term> {
        let (mut pending, mut terms) = (vec![whole], Vec::new());
        while let Some(term) = pending.pop() {
            let (fill, len) = (self.linear.fills[term.leaf], self.linear.types[term.leaf].len());
            if fill == Fill::Zero || len == 0 {
                continue;
            }
            let too_deep = term.path.len() >= LONGEST_PATH || depth > 4 * crate::limits::NESTING;
            let worth_it = fill != Fill::Dense && len > 1 && self.budget > 0 && !too_deep;
            self.budget = self.budget.saturating_sub(1);
            let op = self.linear.definitions.get(&term.leaf).copied().filter(|_| worth_it);
            match op.and_then(|op| self.open(op, &term, floor, depth + 1)) {
                Some(Parts { open, closed }) => {
                    pending.extend(open);
                    terms.extend(closed);
                }
                None => terms.push(term),
            }
        }
        terms
    }

    fn open(&mut self, op: &Op, term: &Term, floor: Id, depth: usize) -> Option<Parts> {
        let with = |leaf| Term { leaf, path: term.path.clone() };
        let open = if op.kind.is_control() {
            if term.leaf < floor || !self.is_before(&term.path, op) {
                return None;
            }
            let i = term.leaf - op.results[0];
            if let Kind::While = *op.kind {
                self.through_loop(op, with(op.regions[1].returns[i]), with(op.regions[1].params[i]), depth)?;
                vec![with(op.args[i])]
            } else {
                let arms = op.regions.iter().map(|arm| self.expand(with(arm.returns[i]), op.first_id, depth));
                let mut arms: Vec<_> = arms.collect();
                let common = take_common(&mut arms, |term| term.leaf < op.first_id && self.is_before(&term.path, op));
                for (number, arm) in arms.into_iter().enumerate() {
                    self.placed.extend(arm.into_iter().map(|term| (Some((op.results[0], number)), term)));
                }
                common
            }
        } else if op.kind.is("select") {
            let mut sides = [1, 2].map(|i| self.expand(with(op.args[i]), Id::MAX, depth));
            let mut terms = take_common(&mut sides, |_| true);
            for (i, side) in [1, 2].into_iter().zip(sides) {
                terms.extend(side.into_iter().map(|mut inner| {
                    inner.path.insert(term.path.len(), (term.leaf, i));
                    inner
                }));
            }
            let (open, closed) = terms.into_iter().partition(|term| self.comes_from_control(term.leaf));
            return Some(Parts { open, closed });
        } else {
            let part = |(i, takes_step): (usize, bool)| {
                let mut part = with(op.args[i]);
                part.path.extend(takes_step.then_some((term.leaf, i)));
                part
            };
            Some(self.linear.parts(op)).filter(|parts| !parts.is_empty())?.into_iter().map(part).collect()
        };
        Some(Parts { open, closed: Vec::new() })
    }

    /// If each step of the loop only adds to the state, has it add to the sum instead.
    fn through_loop(&mut self, op: &Op, after: Term, before: Term, depth: usize) -> Option<()> {
        let placed = self.placed.len();
        let mut terms = self.expand(after, op.first_id, depth);
        let Some(state) = terms.iter().position(|term| *term == before) else {
            self.placed.truncate(placed);
            return None;
        };
        terms.remove(state);
        self.placed.extend(terms.into_iter().map(|term| (Some((op.results[0], 1)), term)));
        Some(())
    }

    fn comes_from_control(&self, id: Id) -> bool {
        self.linear.definitions.get(&id).is_some_and(|op| op.kind.is_control())
    }

    /// Whether all that the steps read is there before `op` runs.
    fn is_before(&self, path: &[(Id, usize)], op: &Op) -> bool {
        path.iter().all(|&step| self.linear.step(step).reads().iter().all(|&id| id < op.first_id))
    }
}

struct Parts {
    /// Terms that may come apart further.
    open: Vec<Term>,
    closed: Vec<Term>,
}

/// Removes, and gives once, the eligible terms that every list has.
fn take_common(lists: &mut [Vec<Term>], eligible: impl Fn(&Term) -> bool) -> Vec<Term> {
    let count = |list: &[Term]| {
        let mut counts = FxHashMap::<Term, usize>::default();
        list.iter().filter(|term| eligible(term)).for_each(|term| *counts.entry(term.clone()).or_default() += 1);
        counts
    };
    let mut shared = count(&lists[0]);
    for list in &lists[1..] {
        let counts = count(list);
        shared.iter_mut().for_each(|(term, times)| *times = counts.get(term).map_or(0, |&here| here.min(*times)));
    }
    let mut common = Vec::new();
    for list in lists {
        let mut left = shared.clone();
        common = list.extract_if(.., |term| left.get_mut(term).is_some_and(take_one)).collect();
    }
    common
}

fn take_one(times: &mut usize) -> bool {
    times.checked_sub(1).map(|fewer| *times = fewer).is_some()
}
