//! How large a function may be. docs/supported.md states the same figures.

/// Across, values in one array that an element computes and must hold. Operands, and views of them, may have any size.
pub const ARRAY_VALUES: usize = 1 << 18;

/// Across, bytes in all the arrays that an element holds.
pub const LOCAL_BYTES: usize = 16 << 20;

/// In packs, bytes in all the arrays of an element, its operands and results included. A cell's offset in a pack then
/// fits 31 bits.
pub const PACKED_BYTES: usize = 32 << 20;

/// Operations once calls are inlined, and instructions once arrays are dissolved and functions such as `pow` expanded.
pub const INSTRUCTIONS: usize = 2_000_000;

/// Steps of lowering that fold to constants leave no instruction, so they are bounded apart.
pub const STEPS_PER_INSTRUCTION: usize = 10;

/// Values in an operand or a result of a call into LAPACK that becomes lane code, batch included.
pub const MATRIX_VALUES: usize = 1 << 14;

/// Branches and loops inside one another.
pub const NESTING: usize = 128;

/// Calls, branches and loops inside one another.
pub const CALL_DEPTH: usize = 2048;

pub const RANK: usize = 32;
