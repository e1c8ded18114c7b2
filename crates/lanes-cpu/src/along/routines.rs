//! What is done for an element while its code is paused.

use std::ops::Range;

use lanes_compiler::cost::with_shared_matrix;
use lanes_compiler::ir::{ArrayId, Callee, Invoke, Program, Space};
use lanes_routines::{Method, Precision, Prepared, Product, Routine, Setting};
use smallvec::{SmallVec, smallvec};

use super::{Layout, Site};

/// A product that many sites may have in common.
#[derive(Clone, Copy, PartialEq)]
pub struct ProductWith {
    /// The shared factor, or the sum that is added to.
    pub array: ArrayId,
    pub product: Product,
    pub precision: Precision,
}

pub enum Action {
    Run(Prepared),
    /// Has the caller run the handler with this number.
    Plugin(usize),
    /// Runs the outlined loop with this number.
    Loop(usize),
    /// Waits for other elements that need the same of [`Routines::matrices`].
    Multiply(usize),
    /// Joins one of [`Routines::sums`].
    Add(usize),
}

/// Where an array that is read lies.
pub enum Origin {
    /// These bytes of the locals.
    Local(Range<usize>),
    /// The operand with this number, of which each element has so many bytes.
    Operand(usize, usize),
    Table(ArrayId),
}

impl Origin {
    pub fn of(program: &Program, layout: &Layout, id: ArrayId) -> Self {
        match program.array(id).space {
            Space::Input(number) | Space::Shared(number) => Self::Operand(number, program.array(id).bytes()),
            _ => local_bytes(program, layout, id).map_or(Self::Table(id), Self::Local),
        }
    }
}

pub struct Pause {
    pub action: Action,
    pub operands: Vec<Origin>,
    /// The bytes of each result among the locals. A sum is not there.
    pub results: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Routines {
    /// For each site.
    pub pauses: Vec<Pause>,
    pub matrices: Vec<ProductWith>,
    pub sums: Vec<ProductWith>,
    /// Whether helpers could take parts of any.
    pub has_parts: bool,
}

impl Routines {
    pub fn new(program: &Program, layout: &Layout, sites: Vec<Invoke>, setting: Setting) -> Self {
        let mut routines = Self::default();
        for invoke in sites {
            let action = routines.action(program, &invoke, setting);
            let results = invoke.results.iter().filter_map(|&id| local_bytes(program, layout, id)).collect();
            let operands = invoke.operands.iter().map(|&id| Origin::of(program, layout, id)).collect();
            routines.pauses.push(Pause { action, operands, results });
        }
        routines
    }

    fn action(&mut self, program: &Program, invoke: &Invoke, setting: Setting) -> Action {
        let routine @ Routine { precision, .. } = match invoke.callee {
            Callee::Library(routine) => routine,
            Callee::Plugin { plugin, .. } => return Action::Plugin(plugin),
            Callee::Outlined { outlined } => return Action::Loop(outlined),
        };
        self.has_parts |= routine.has_parts();
        match (routine.method, with_shared_matrix(program, invoke)) {
            (_, Some((product, array))) => {
                let product = Product { rows: 1, transposed: [false, product.transposed[1]], ..product };
                Action::Multiply(number_of(&mut self.matrices, ProductWith { array, product, precision }))
            }
            (Method::Product(product), _) if program.array(invoke.results[0]).space.is_result() => {
                Action::Add(number_of(&mut self.sums, ProductWith { array: invoke.results[0], product, precision }))
            }
            _ => Action::Run(routine.prepare(setting)),
        }
    }
}

fn number_of(known: &mut Vec<ProductWith>, wanted: ProductWith) -> usize {
    known.iter().position(|other| *other == wanted).unwrap_or_else(|| {
        known.push(wanted);
        known.len() - 1
    })
}

fn local_bytes(program: &Program, layout: &Layout, id: ArrayId) -> Option<Range<usize>> {
    let Site::Local(offset) = layout.sites[id.0]? else { return None };
    Some(offset..offset.saturating_add(program.array(id).bytes()))
}

/// An element's locals, cut into a routine's results and what lies between them.
pub struct Cut<'a> {
    pub results: SmallVec<[&'a mut [u8]; 4]>,
    /// Each with its offset, in order.
    between: SmallVec<[(usize, &'a [u8]); 5]>,
}

impl<'a> Cut<'a> {
    /// The results do not overlap.
    #[inline]
    pub fn new(mut locals: &'a mut [u8], results: &[Range<usize>]) -> Self {
        if let [result] = results {
            let (before, rest) = locals.split_at_mut(result.start);
            let (own, after) = rest.split_at_mut(result.len());
            return Self { results: smallvec![own], between: smallvec![(0, &*before), (result.end, &*after)] };
        }
        let mut order: SmallVec<[usize; 4]> = (0..results.len()).collect();
        order.sort_unstable_by_key(|&at| results[at].start);
        let mut cut = Self { results: results.iter().map(|_| Default::default()).collect(), between: SmallVec::new() };
        let mut offset = 0;
        for at in order {
            let (before, rest) = locals.split_at_mut(results[at].start - offset);
            (cut.results[at], locals) = rest.split_at_mut(results[at].len());
            cut.between.push((std::mem::replace(&mut offset, results[at].end), before));
        }
        cut.between.push((offset, locals));
        cut
    }

    /// Bytes that overlap no result.
    pub fn read(&self, bytes: Range<usize>) -> &'a [u8] {
        let (offset, piece) =
            *self.between.iter().rfind(|(offset, _)| *offset <= bytes.start).expect("one starts at 0");
        &piece[bytes.start - offset..bytes.end - offset]
    }
}
