//! Gives each array of a program its place on the device, and prints accesses to it.

use std::fmt::Write;

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::{Array, ArrayId, Program, Space, walk};

use super::Map;
use super::expression::cell_name;
use super::sums::{ExactSums, Summed};
use crate::job::{Draft, Need, WIDEST_ACCESS, Word};
use crate::{Error, Result};

pub(super) const WARP: usize = 32;

/// Locals live on a thread's stack up to this size. For larger stacks the driver takes memory behind XLA's back,
/// enough for every thread that the GPU can hold.
const STACK_BYTES: usize = 768;

enum Place {
    /// No instruction refers to it.
    Nowhere,
    /// A table, a local on the stack, or a shared operand.
    Whole,
    /// A row of a buffer, whose number is in the variable with this name.
    Row(String),
    /// A local in the workspace, where the cells of a warp's threads alternate so that their accesses coalesce.
    Interleaved,
    /// A row of an exact sum, which the arguments from this one on describe.
    Exact(String, usize),
}

pub(super) struct Storage<'a> {
    program: &'a Program,
    places: Vec<Place>,
    /// Declarations for the top of the file.
    pub tables: String,
    /// Declarations for the top of the kernel.
    pub pointers: String,
    /// The variables that depend on `element`, each with its value.
    pub rows: Vec<(String, String)>,
    /// How much workspace a thread needs for its locals, and the argument that will point to it.
    pub spilled: Option<(usize, usize)>,
    pub sums: ExactSums,
}

/// The position among all buffers, and the rows, of an array that is an operand or a result.
fn buffer_of<'a>(call: &Map<'a>, array: &Array) -> Result<Option<(usize, &'a RowMap)>> {
    let (position, rows) = match array.space {
        Space::Input(number) | Space::Shared(number) => (number, call.operands.get(number)),
        Space::Output(number) | Space::Sum(number) => (call.operands.len() + number, call.results.get(number)),
        Space::Table(_) | Space::Local => return Ok(None),
    };
    let fits = |rows: &&RowMap| match array.space {
        Space::Shared(_) => true,
        Space::Output(_) => rows.elements() == call.elements && rows.is_identity(),
        _ => rows.elements() == call.elements,
    };
    let unfit = || Error::Mismatch(format!("buffer {position} is missing or does not fit the grid"));
    Ok(Some((position, rows.filter(fits).ok_or_else(unfit)?)))
}

impl<'a> Storage<'a> {
    pub fn plan(call: &Map<'a>, draft: &mut Draft) -> Result<Self> {
        let program = call.program;
        let buffers = program.arrays.iter().map(|array| buffer_of(call, array)).collect::<Result<Vec<_>>>()?;
        let mut used = vec![false; program.arrays.len()];
        walk(&program.body, &mut |inst| inst.read().into_iter().chain(inst.written()).for_each(|id| used[id.0] = true));

        draft.needs = vec![Need { bytes: 0, alignment: 1 }; call.operands.len() + call.results.len()];
        let mut summed = Vec::new();
        for ((array, buffer), &used) in program.arrays.iter().zip(&buffers).zip(&used) {
            let Some((buffer, rows)) = *buffer else { continue };
            let cells = array.len.saturating_mul(if matches!(array.space, Space::Shared(_)) { 1 } else { rows.rows() });
            draft.needs[buffer] =
                Need { bytes: cells.saturating_mul(array.cell.bytes()), alignment: array.cell.bytes() };
            if matches!(array.space, Space::Sum(_)) && used && !rows.is_identity() && cells > 0 {
                summed.push(Summed { buffer, cell: array.cell, cells });
            }
        }
        let sums = ExactSums::plan(summed, call.elements, draft);

        let places = program.arrays.iter().map(|_| Place::Nowhere).collect();
        let (tables, pointers) = Default::default();
        let mut storage = Self { program, places, tables, pointers, rows: Vec::new(), spilled: None, sums };
        let (mut locals, mut known_rows) = (Vec::new(), Vec::new());
        for (id, (array, buffer)) in program.arrays.iter().zip(buffers).enumerate() {
            let exact = buffer.and_then(|(buffer, _)| storage.sums.descriptions.get(&buffer).copied());
            if let (Space::Sum(_), Some((buffer, _)), None) = (&array.space, buffer, exact) {
                draft.zeroed.push((Word::Buffer(buffer), draft.needs[buffer].bytes));
            }
            match (&array.space, buffer) {
                _ if !used[id] || array.len == 0 => {}
                (Space::Table(bytes), _) => storage.place_table(id, bytes),
                (_, None) => locals.push(id),
                (space, Some((buffer, rows))) => {
                    let row = (!matches!(space, Space::Shared(_))).then(|| storage.row(rows, &mut known_rows, draft));
                    storage.places[id] = match (row, exact) {
                        (Some(row), Some(description)) => Place::Exact(row, description),
                        (row, _) => {
                            storage.point(id, &draft.argument(Word::Buffer(buffer)));
                            row.map_or(Place::Whole, Place::Row)
                        }
                    };
                }
            }
        }
        storage.place_locals(locals, draft);
        Ok(storage)
    }

    /// The name of the variable that holds an element's row. Extents are arguments, so the text suits every length.
    fn row(&mut self, rows: &'a RowMap, known: &mut Vec<&'a RowMap>, draft: &mut Draft) -> String {
        if rows.is_identity() {
            return "element".into();
        }
        let position = known.iter().position(|&other| other == rows).unwrap_or_else(|| {
            let terms = rows.terms().iter().map(|term| {
                let [period, extent, stride] = [term.period, term.extent, term.stride].map(Word::Number);
                format!(
                    "element / {} % {} * {} + ",
                    draft.argument(period),
                    draft.argument(extent),
                    draft.argument(stride)
                )
            });
            self.rows.push((format!("row{}", known.len()), terms.collect::<String>() + "0"));
            known.push(rows);
            known.len() - 1
        });
        self.rows[position].0.clone()
    }

    fn point(&mut self, id: usize, address: &str) {
        let cell = cell_name(self.program.arrays[id].cell);
        let _ = writeln!(self.pointers, "    {cell}* const x{id} = global<{cell}>({address});");
    }

    /// Tables are integers, since a float's bits are not a constant expression.
    fn place_table(&mut self, id: usize, bytes: &[u8]) {
        let cell = self.program.arrays[id].cell;
        let _ = write!(self.tables, "__device__ const u{} table{id}[] = {{", 8 * cell.bytes());
        for (position, entry) in bytes.chunks(cell.bytes()).enumerate() {
            let bits = entry.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let _ = write!(self.tables, "{}{bits:#x},", if position % 8 == 0 { "\n    " } else { " " });
        }
        self.tables += "\n};\n";
        self.places[id] = Place::Whole;
    }

    fn place_locals(&mut self, mut locals: Vec<usize>, draft: &mut Draft) {
        locals.sort_by_key(|&id| self.program.arrays[id].bytes());
        let (mut on_stack, mut spilled) = (0_usize, Vec::new());
        for id in locals {
            let array = &self.program.arrays[id];
            on_stack = on_stack.saturating_add(array.bytes());
            if on_stack <= STACK_BYTES {
                let _ = writeln!(self.pointers, "    {} x{id}[{}];", cell_name(array.cell), array.len);
                self.places[id] = Place::Whole;
            } else {
                spilled.push((id, array.cell.bytes(), array.bytes().next_multiple_of(WIDEST_ACCESS)));
            }
        }
        if spilled.is_empty() {
            return;
        }
        let total = spilled.iter().fold(0, |total, &(_, _, bytes)| bytes.saturating_add(total));
        self.spilled = Some((total, draft.words.len()));
        let (start, warp_bytes) = (draft.argument(Word::Number(0)), total.saturating_mul(WARP));
        let _ = writeln!(self.pointers, "    const u64 locals = {start} + thread_number() / WARP * {warp_bytes}ull;");
        let mut offset = 0_usize;
        for (id, cell_bytes, bytes) in spilled {
            self.point(id, &format!("locals + {offset}ull + threadIdx.x % WARP * {cell_bytes}"));
            self.places[id] = Place::Interleaved;
            offset = offset.saturating_add(bytes.saturating_mul(WARP));
        }
    }

    /// Where the cell at `index`, which is in range, lies among all that the array's pointer reaches.
    fn offset(&self, id: ArrayId, index: &str) -> String {
        match (&self.places[id.0], self.program.array(id).len) {
            (Place::Row(row) | Place::Exact(row, _), 1) => row.clone(),
            (Place::Row(row) | Place::Exact(row, _), len) => format!("{row} * {len} + {index}"),
            (Place::Interleaved, _) => format!("(u64){index} * WARP"),
            (Place::Whole | Place::Nowhere, _) => index.into(),
        }
    }

    pub fn load(&self, id: ArrayId, index: &str) -> String {
        let (array, number, offset) = (self.program.array(id), id.0, self.offset(id, index));
        match array.space {
            Space::Table(_) if array.cell.ty().is_float() => format!("op::bitcast(table{number}[{offset}])"),
            Space::Table(_) => format!("table{number}[{offset}]"),
            Space::Local => format!("x{number}[{offset}]"),
            _ => format!("__ldg(&x{number}[{offset}])"),
        }
    }

    /// A statement.
    pub fn store(&self, id: ArrayId, index: &str, value: &str) -> String {
        let (number, offset) = (id.0, self.offset(id, index));
        match (&self.places[number], &self.program.array(id).space) {
            (Place::Exact(_, description), _) => format!("add_to(sum_at(a.word + {description}), {offset}, {value});"),
            (Place::Row(row), Space::Sum(_)) if row == "element" => format!("x{number}[{offset}] += {value};"),
            (_, Space::Sum(_)) => format!("atomicAdd(&x{number}[{offset}], {value});"),
            _ => format!("x{number}[{offset}] = {value};"),
        }
    }
}
