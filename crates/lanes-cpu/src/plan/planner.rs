//! Turns blocks into steps, giving each value a place for as long as it is needed.

use lanes_compiler::ir::{Inst, Program, Type, Value};
use lanes_compiler::passes::Uniformity;
use rustc_hash::FxHashMap;

use super::captures::Captures;
use super::layout::{Extent, Rows, Usage, most_lanes, place_frames};
use super::liveness::Deaths;
use super::schedule::{Handover, Item, Next, schedule};
use super::{Kernel, MAX_LANES, Place, Plan, Retirement, Row, SCALARS, Step};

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
    pub kernels: Vec<Kernel>,
    pub retirements: Vec<Retirement>,
    /// The offset of each constant that scalar arithmetic reads.
    constants: FxHashMap<u64, usize>,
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
                retirements: Vec::new(),
                constants: FxHashMap::default(),
            };
            let lane_numbers = planner.new_row(lane);
            planner.place_or_allocate(again);
            let steps = planner.block(&program.body, Handover::default());
            planner.usages[0].units = planner.rows.units;
            (steps, lane_numbers, planner)
        };
        let (.., Planner { usages, scalars_end, .. }) = run(&[]);
        let extents = place_frames(&usages, scalars_end, most_lanes(&program.arrays));
        let (steps, lane_numbers, Planner { kernels, retirements, constants, .. }) = run(&extents);
        let constants = constants.into_iter().map(|(bits, offset)| (offset, bits)).collect();
        let ends = extents.iter().zip(&usages).map(|(extent, usage)| extent.offset(usage.units));
        let bytes = ends.max().expect("there is an outermost frame");
        Self {
            arrays: program.arrays,
            constants,
            kernels,
            retirements,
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

    pub fn new_scalar(&mut self, value: Value) -> usize {
        let offset = self.new_scalars(1);
        self.places[value.index()] = Some(Place::Scalar(offset));
        offset
    }

    pub fn scalar_offset(&mut self, place: Place) -> usize {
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

    pub fn release(&mut self, values: &[Value]) {
        for value in values {
            if let Some(Place::Row(row)) = self.places[value.index()] {
                self.rows.give_back(row);
            }
        }
    }
}

pub(super) fn append(steps: &mut Vec<Step>, step: Step) {
    match (steps.last_mut(), step) {
        (Some(Step::Scalars(earlier)), Step::Scalars(later)) => earlier.extend(later),
        (_, step) => steps.push(step),
    }
}
