//! A program laid out for tiles: which steps run, and where in the workspace each value lives.
//!
//! The workspace starts with a few fixed buffers, then come the scalars, then the frames. A frame is the set of rows
//! in which one block runs: the whole program, a loop that lanes leave one by one, or an arm that only some take.

mod captures;
mod control;
mod fused;
mod layout;
mod liveness;
mod planner;
mod scalars;
mod schedule;
mod singles;
mod windows;

pub use scalars::ScalarOp;
pub use windows::{WINDOW, Window};

use lanes_compiler::ir::{Array, ArrayId, Op, Type};
use smallvec::SmallVec;

/// The most lanes that a frame holds.
pub const MAX_LANES: usize = 4096;
/// Rows hold a multiple of this many lanes, and a kernel may run past its last lane up to the next multiple.
pub const LANE_BLOCK: usize = 16;

/// Where a kernel leaves its mask, one bit for each lane.
pub const MASK: usize = 0;
/// A row of either width, for loads that nothing reads.
pub const UNWANTED: usize = MAX_LANES / 8 + 64;
const SCALARS: usize = UNWANTED + 8 * MAX_LANES + 1024;

/// One value in every lane of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    pub offset: usize,
    /// Whether a lane has 8 bytes, not 4.
    pub wide: bool,
}

impl Row {
    pub fn lane_bytes(self) -> usize {
        if self.wide { 8 } else { 4 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Row(Row),
    /// The offset of 8 bytes that hold a value common to all lanes.
    Scalar(usize),
    Constant(u64),
}

/// A straight run of arithmetic. All reads see the rows as they were before it, even those that it overwrites.
#[derive(Debug, Default)]
pub struct Kernel {
    pub nodes: Vec<Node>,
    /// Nodes, and the rows that receive them.
    pub outputs: Vec<(usize, Row)>,
    /// A `Bool` node that is written to [`MASK`].
    pub mask: Option<usize>,
}

impl Kernel {
    /// What a block of lanes costs, in simple vector instructions. It is never zero.
    pub fn price(&self) -> usize {
        let price = |node: &Node| match node.kind {
            NodeKind::Read(Place::Row(row)) => row.lane_bytes() / 4,
            NodeKind::Read(_) => 0,
            NodeKind::Apply(op, _) => op.cost() * node.ty.bits() as usize / 32,
        };
        1 + self.nodes.iter().map(price).sum::<usize>()
    }
}

#[derive(Debug)]
pub struct Node {
    pub ty: Type,
    pub kind: NodeKind,
}

#[derive(Debug)]
pub enum NodeKind {
    /// No two nodes of a kernel read the same row.
    Read(Place),
    /// The operands are earlier nodes.
    Apply(Op, SmallVec<[usize; 4]>),
}

#[derive(Debug)]
pub enum Step {
    Kernel {
        /// Into [`Plan::kernels`].
        index: usize,
        price: usize,
    },
    Scalars(Vec<ScalarOp>),
    ScalarLoad {
        dst: usize,
        array: ArrayId,
        index: Place,
    },
    /// The row, absent in the outermost frame, holds each lane's place in the tile.
    Access(Access, Option<Row>),
    /// A switch that all lanes take alike.
    Branch {
        selector: Place,
        arms: Vec<Vec<Step>>,
    },
    /// A loop that all lanes leave together.
    Repeat {
        enter: Place,
        body: Vec<Step>,
        again: Place,
    },
    Partition(Box<Partition>),
    Drain(Box<Drain>),
}

#[derive(Debug)]
pub enum Access {
    Load {
        dst: Row,
        array: ArrayId,
        index: Place,
    },
    Store {
        array: ArrayId,
        index: Place,
        value: Place,
    },
    LoadWindows {
        array: ArrayId,
        windows: Vec<Window>,
    },
    StoreWindows {
        array: ArrayId,
        windows: Vec<Window>,
    },
    /// All cells of an array that is shorter than a window, each with its row.
    LoadNarrow {
        array: ArrayId,
        rows: Vec<Row>,
    },
    StoreNarrow {
        array: ArrayId,
        rows: Vec<Row>,
    },
}

impl Access {
    pub fn array(&self) -> ArrayId {
        let (Self::Load { array, .. }
        | Self::Store { array, .. }
        | Self::LoadWindows { array, .. }
        | Self::StoreWindows { array, .. }
        | Self::LoadNarrow { array, .. }
        | Self::StoreNarrow { array, .. }) = *self;
        array
    }
}

/// Carries a value between a frame and the one around it.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub from: Place,
    pub to: Row,
}

#[derive(Debug)]
pub struct Frame {
    pub capacity: usize,
    pub enters: Vec<Move>,
    pub steps: Vec<Step>,
    pub exits: Vec<Move>,
}

/// A switch on which lanes may disagree.
#[derive(Debug)]
pub struct Partition {
    /// Absent if the selector is a `Bool`, which the step before has left in [`MASK`].
    pub selector: Option<Row>,
    /// Receives the lanes, sorted by arm.
    pub order: Row,
    /// The first of one scalar for each arm, which receives where its lanes end in `order`.
    pub ends: usize,
    /// Absent for an arm whose results are in place already.
    pub arms: Vec<Option<Frame>>,
}

/// A loop that lanes leave one by one. Its steps end by leaving in [`MASK`] which lanes go on.
#[derive(Debug)]
pub struct Drain {
    /// Receives the lanes that enter, which the step before has left in [`MASK`]. Absent if all do.
    pub entering: Option<Row>,
    pub frame: Frame,
    /// Each lane's place in the frame around the loop.
    pub origin: Row,
    /// Into [`Plan::retirements`].
    pub retirement: usize,
}

/// Ends a step of a [`Drain`]. From the last lane to the first, each that [`MASK`] does not have sends its results
/// home, and the last running lane takes its place. So an element is moved about once, however many steps it takes.
#[derive(Clone, Debug)]
pub struct Retirement {
    pub origin: Row,
    /// How many lanes the frame around the loop holds.
    pub places: usize,
    /// From a row of the loop to one of that frame.
    pub exits: Vec<(Row, Row)>,
    /// The rows that the next step reads, `origin` among them.
    pub carried: Vec<Row>,
}

#[derive(Debug)]
pub struct Plan {
    pub arrays: Vec<Array>,
    /// Scalars that never change: their offsets and bits.
    pub constants: Vec<(usize, u64)>,
    pub kernels: Vec<Kernel>,
    pub retirements: Vec<Retirement>,
    pub steps: Vec<Step>,
    /// The row of the outermost frame that holds 0, 1, 2 and so on.
    pub lane_numbers: Row,
    /// How many elements a tile holds.
    pub tile: usize,
    /// Where the last frame ends.
    pub bytes: usize,
}
