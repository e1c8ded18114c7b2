//! What is done for an element while its code is paused.

use std::ops::Range;

use lanes_compiler::ir::{ArrayId, Callee, Invoke, Program, Space};
use lanes_routines::{Method, Precision, Prepared, Product, Routine};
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
}

impl Routines {
    pub fn new(program: &Program, layout: &Layout, sites: Vec<Invoke>) -> Self {
        let mut routines = Self::default();
        for Invoke { callee, operands, results } in sites {
            let action = match callee {
                Callee::Library(routine) => routines.action(program, routine, &operands, &results),
                Callee::Plugin { plugin } => Action::Plugin(plugin),
            };
            let results = results.iter().filter_map(|&id| local_bytes(program, layout, id)).collect();
            let operands = operands.iter().map(|&id| Origin::of(program, layout, id)).collect();
            routines.pauses.push(Pause { action, operands, results });
        }
        routines
    }

    fn action(&mut self, program: &Program, routine: Routine, operands: &[ArrayId], results: &[ArrayId]) -> Action {
        let (space, precision) = (|id: ArrayId| &program.array(id).space, routine.precision);
        match routine.method {
            Method::Product(product) if matches!(space(results[0]), Space::Sum(_)) => {
                Action::Add(number_of(&mut self.sums, ProductWith { array: results[0], product, precision }))
            }
            Method::Product(product)
                if routine.batch == 1
                    && has_rows(product)
                    && matches!(space(operands[1]), Space::Shared(_) | Space::Table(_)) =>
            {
                let product = Product { rows: 1, transposed: [false, product.transposed[1]], ..product };
                Action::Multiply(number_of(&mut self.matrices, ProductWith { array: operands[1], product, precision }))
            }
            _ => Action::Run(routine.prepare()),
        }
    }
}

/// Whether the left factor is a list of vectors.
fn has_rows(product: Product) -> bool {
    (product.rows == 1 || !product.transposed[0]) && product.depth.min(product.columns) > 0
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
