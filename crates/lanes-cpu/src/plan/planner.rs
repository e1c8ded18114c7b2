//! Turns blocks into steps, giving each value a place for as long as it is needed.

use std::collections::BTreeMap;

use lanes_compiler::ir::{Array, Inst, Program, Space, Type, Value};
use lanes_compiler::passes::Uniformity;
use rustc_hash::FxHashMap;

use super::captures::Captures;
use super::layout::{Extent, Rows, Usage, most_lanes, place_frames};
use super::liveness::Deaths;
use super::schedule::{Handover, Item, Next, schedule};
use super::windows::cover;
use super::{Access, Kernel, LISTS, MAX_LANES, Node, NodeKind, Place, Plan, Row, SCALARS, ScalarOp, Step};

pub(super) struct Planner<'a> {
    pub program: &'a Program,
    pub uniformity: &'a Uniformity,
    pub captures: &'a Captures,
    pub lane: Value,
    /// Stands for the test of whichever loop, among those that lanes leave together, has just taken a step.
    pub again: Value,
    pub places: Vec<Option<Place>>,
    pub rows: Rows,
    pub usages: Vec<Usage>,
    /// Empty in the trial run.
    extents: &'a [Extent],
    scalars_end: usize,
    kernels: Vec<Kernel>,
    /// The offset of each constant that scalar arithmetic reads.
    constants: FxHashMap<u64, usize>,
    /// For each array, the first and last of the frames that touch it.
    visitors: Vec<Option<(usize, usize)>>,
}

impl Plan {
    /// A frame's size depends on how many rows it needs, so a trial run counts them first.
    pub fn new(mut program: Program) -> Self {
        let (lane, again) = (program.values.fresh(Type::I32), program.values.fresh(Type::Bool));
        let uniformity = Uniformity::of(&program);
        let captures = Captures::of(&program, &uniformity, lane);
        let run = |extents| {
            let mut planner = Planner {
                program: &program,
                uniformity: &uniformity,
                captures: &captures,
                lane,
                again,
                places: program
                    .values
                    .iter()
                    .map(|value| program.values.constant(value).map(Place::Constant))
                    .collect(),
                rows: Rows::new(0, extent_of(extents, 0)),
                usages: vec![Usage::default()],
                extents,
                scalars_end: SCALARS,
                kernels: Vec::new(),
                constants: FxHashMap::default(),
                visitors: vec![None; program.arrays.len()],
            };
            let lane_numbers = planner.new_row(lane);
            planner.place_or_allocate(again);
            let steps = planner.block(&program.body, Handover::default());
            planner.usages[0].units = planner.rows.units;
            (steps, lane_numbers, planner)
        };
        let (.., Planner { usages, scalars_end, .. }) = run(&[]);
        let extents = place_frames(&usages, scalars_end, most_lanes(&program.arrays));
        let (steps, lane_numbers, Planner { kernels, constants, visitors, .. }) = run(&extents);
        let constants = constants.into_iter().map(|(bits, offset)| (offset, bits)).collect();
        let by_lane = |(array, frames): (&Array, Option<_>)| {
            array.space == Space::Local && frames.is_some_and(|(first, last)| first == last)
        };
        let by_lane = program.arrays.iter().zip(visitors).map(by_lane).collect();
        let ends = extents.iter().zip(&usages).map(|(extent, usage)| extent.offset(usage.units));
        let bytes = ends.max().expect("there is an outermost frame");
        Self {
            arrays: program.arrays,
            by_lane,
            constants,
            kernels,
            steps,
            lane_numbers,
            tile: extents[0].capacity,
            bytes,
        }
    }
}

fn extent_of(extents: &[Extent], frame: usize) -> Extent {
    extents.get(frame).copied().unwrap_or(Extent { start: 0, capacity: MAX_LANES })
}

impl Planner<'_> {
    pub fn place(&self, value: Value) -> Place {
        self.places[value.index()].expect("a value has a place while it is needed")
    }

    pub fn row(&self, value: Value) -> Row {
        let Place::Row(row) = self.place(value) else { unreachable!("a varying value lives in a row") };
        row
    }

    pub fn new_row(&mut self, value: Value) -> Row {
        let row = self.rows.take(self.program.values.ty(value).bits() == 64);
        self.places[value.index()] = Some(Place::Row(row));
        row
    }

    pub fn new_scalars(&mut self, count: usize) -> usize {
        self.scalars_end += 8 * count;
        self.scalars_end - 8 * count
    }

    fn new_scalar(&mut self, value: Value) -> usize {
        let offset = self.new_scalars(1);
        self.places[value.index()] = Some(Place::Scalar(offset));
        offset
    }

    fn scalar_offset(&mut self, place: Place) -> usize {
        match place {
            Place::Scalar(offset) => offset,
            Place::Constant(bits) => self.constants.get(&bits).copied().unwrap_or_else(|| {
                let offset = self.new_scalars(1);
                self.constants.insert(bits, offset);
                offset
            }),
            Place::Row(_) => unreachable!("a uniform value does not live in a row"),
        }
    }

    pub fn place_or_allocate(&mut self, value: Value) -> Place {
        match self.places[value.index()] {
            Some(place) => place,
            None if self.uniformity.varies(value) => Place::Row(self.new_row(value)),
            None => Place::Scalar(self.new_scalar(value)),
        }
    }

    /// Makes a new frame the current one, and returns the rows of the one around it.
    pub fn open_frame(&mut self) -> Rows {
        let frame = self.usages.len();
        self.usages.push(Usage { parent: Some(self.rows.frame), units: 0 });
        std::mem::replace(&mut self.rows, Rows::new(frame, extent_of(self.extents, frame)))
    }

    /// Plans a block. Values from outside it keep their places; its own give theirs back after their last use.
    pub fn block(&mut self, insts: &[Inst], ending: Handover) -> Vec<Step> {
        let items = schedule(insts, self.program, self.uniformity);
        let mut ending = Some(ending);
        let handover = |item: &Item| match item {
            Item::Fused(_, Next::Control(inst)) => self.handover_to(inst),
            Item::Fused(_, Next::EndOfBlock) => ending.take().expect("a block ends once"),
            _ => Handover::default(),
        };
        let handovers: Vec<_> = items.iter().map(handover).collect();
        let deaths = Deaths::of(&items, &handovers);
        let mut steps = Vec::new();
        for (at, (item, handover)) in items.iter().zip(&handovers).enumerate() {
            match item {
                Item::Single(inst) => append(&mut steps, self.single(inst)),
                Item::Cells(insts) => steps.extend(self.cells(insts)),
                Item::Fused(ops, next) => {
                    let outlives = |value| deaths.times[&value] > 2 * at;
                    self.fused(ops, handover, &deaths.dying[2 * at], outlives, &mut steps);
                    if let Next::Control(inst) = next {
                        steps.push(self.control(inst));
                    }
                }
            }
            if !matches!(item, Item::Fused(..)) {
                self.release(&deaths.dying[2 * at]);
            }
            // The frame's exits read what the last item holds, and nothing takes a row before they do.
            self.release(&deaths.dying[2 * at + 1]);
        }
        steps
    }

    fn release(&mut self, values: &[Value]) {
        for value in values {
            if let Some(Place::Row(row)) = self.places[value.index()] {
                self.rows.give_back(row);
            }
        }
    }

    fn single(&mut self, inst: &Inst) -> Step {
        let access = match *inst {
            Inst::Apply { dst, op, ref args } => {
                let (from, to) = (self.program.values.ty(args[args.len() - 1]), self.program.values.ty(dst));
                let args: Vec<_> = args.iter().map(|&arg| self.scalar_offset(self.place(arg))).collect();
                return Step::Scalars(vec![ScalarOp::new(self.new_scalar(dst), op, from, to, &args)]);
            }
            Inst::Load { dst, array, index } if !self.uniformity.varies(dst) => {
                return Step::ScalarLoad { dst: self.new_scalar(dst), array, index: self.place(index) };
            }
            Inst::Load { dst, array, index } => {
                Access::Load { dst: self.new_row(dst), array, index: self.place(index) }
            }
            Inst::Store { array, index, value } => {
                Access::Store { array, index: self.place(index), value: self.place(value) }
            }
            Inst::Fill { array, value } => Access::Fill { array, value: self.place(value) },
            Inst::Copy { to, from } => Access::Copy { to, from },
            Inst::Switch(_) | Inst::Loop(_) => unreachable!("control flow follows a kernel"),
        };
        self.access(access)
    }

    fn cells(&mut self, insts: &[&Inst]) -> Vec<Step> {
        let array = insts[0].read().or(insts[0].written()).expect("a cell belongs to an array");
        let (Array { len, cell, .. }, loads) = (self.program.array(array), insts[0].read().is_some());
        let (mut cells, mut repeated) = (BTreeMap::new(), Vec::new());
        for inst in insts {
            let (index, row) = match **inst {
                Inst::Load { dst, index, .. } => (index, self.new_row(dst)),
                Inst::Store { index, value, .. } => (index, self.row(value)),
                _ => unreachable!("a cell is loaded or stored"),
            };
            let index = self.program.values.constant(index).expect("a cell's index is constant");
            let index = index.min(*len as u64 - 1) as usize;
            // Each load of a cell counts, but only its last store.
            repeated.extend(cells.insert(index, row).filter(|_| loads).map(|earlier| (index, earlier)));
        }
        let unwanted = Row { offset: LISTS[0], wide: cell.ty().bits() == 64 };
        let (windows, singles) = cover(&cells, *len, loads.then_some(unwanted));
        let singles = singles.into_iter().chain(repeated).map(|(index, row)| match Place::Constant(index as u64) {
            index if loads => Access::Load { dst: row, array, index },
            index => Access::Store { array, index, value: Place::Row(row) },
        });
        let windows = match loads {
            _ if windows.is_empty() => None,
            true => Some(Access::LoadWindows { array, windows }),
            false => Some(Access::StoreWindows { array, windows }),
        };
        windows.into_iter().chain(singles).map(|access| self.access(access)).collect()
    }

    fn access(&mut self, access: Access) -> Step {
        let source = if let Access::Copy { from, .. } = access { Some(from) } else { None };
        for array in source.into_iter().chain([access.array()]) {
            let (first, last) = self.visitors[array.0].get_or_insert((self.rows.frame, self.rows.frame));
            (*first, *last) = (self.rows.frame.min(*first), self.rows.frame.max(*last));
        }
        Step::Access(access, (self.rows.frame != 0).then(|| self.row(self.lane)))
    }

    fn fused(
        &mut self,
        ops: &[&Inst],
        handover: &Handover,
        dying: &[Value],
        outlives: impl Fn(Value) -> bool,
        steps: &mut Vec<Step>,
    ) {
        let mut draft = Draft::default();
        for inst in ops {
            let Inst::Apply { dst, op, args } = inst else { unreachable!("only arithmetic is fused") };
            let args = args.iter().map(|&arg| draft.node(self, arg)).collect();
            draft.nodes.insert(*dst, draft.kernel.nodes.len());
            draft.kernel.nodes.push(Node { ty: self.program.values.ty(*dst), kind: NodeKind::Apply(*op, args) });
        }
        draft.kernel.mask = handover.mask.map(|value| draft.node(self, value));
        // Sources first, since a row that dies here may be given to a result.
        let source = |&(from, _): &(Value, Value)| self.places[from.index()];
        let sources: Vec<_> = handover.moves.iter().map(source).collect();
        self.release(dying);
        let mut scalar_moves = Vec::new();
        for (&(from, to), source) in handover.moves.iter().zip(sources) {
            match (self.place_or_allocate(to), source) {
                (place, Some(source)) if place == source => {}
                (Place::Row(row), _) => {
                    let node = draft.node(self, from);
                    draft.kernel.outputs.push((node, row));
                }
                (Place::Scalar(offset), Some(source)) => scalar_moves.push((offset, source)),
                _ => unreachable!("only a uniform value moves to a scalar"),
            }
        }
        for &dst in ops.iter().flat_map(|inst| inst.defs()).filter(|&&dst| outlives(dst)) {
            draft.kernel.outputs.push((draft.nodes[&dst], self.new_row(dst)));
        }
        if !draft.kernel.outputs.is_empty() || draft.kernel.mask.is_some() {
            steps.push(Step::Kernel { index: self.kernels.len(), price: draft.kernel.price() });
            self.kernels.push(draft.kernel);
        }
        if !scalar_moves.is_empty() {
            append(steps, self.assign_at_once(scalar_moves));
        }
    }

    /// Saves first each source that an earlier move overwrites.
    fn assign_at_once(&mut self, mut moves: Vec<(usize, Place)>) -> Step {
        let (mut saves, mut written) = (Vec::new(), rustc_hash::FxHashSet::default());
        for (to, from) in &mut moves {
            if written.contains(from) {
                let spare = self.new_scalars(1);
                saves.push((spare, std::mem::replace(from, Place::Scalar(spare))));
            }
            written.insert(Place::Scalar(*to));
        }
        Step::Scalars(
            saves.into_iter().chain(moves).map(|(to, from)| ScalarOp::copy(to, self.scalar_offset(from))).collect(),
        )
    }
}

fn append(steps: &mut Vec<Step>, step: Step) {
    match (steps.last_mut(), step) {
        (Some(Step::Scalars(earlier)), Step::Scalars(later)) => earlier.extend(later),
        (_, step) => steps.push(step),
    }
}

#[derive(Default)]
struct Draft {
    kernel: Kernel,
    nodes: FxHashMap<Value, usize>,
}

impl Draft {
    fn node(&mut self, planner: &Planner, value: Value) -> usize {
        *self.nodes.entry(value).or_insert_with(|| {
            self.kernel
                .nodes
                .push(Node { ty: planner.program.values.ty(value), kind: NodeKind::Read(planner.place(value)) });
            self.kernel.nodes.len() - 1
        })
    }
}
