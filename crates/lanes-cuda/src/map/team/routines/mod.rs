//! The routines that a team runs together, which are in the headers beside this file.

use lanes_compiler::ir::{Array, ArrayId, Callee, Inst, Invoke, Program, Space};
use lanes_routines::{Field, Method, Routine, Triangular};

pub const SOURCE: &str = concat!(
    include_str!("factors.cuh"),
    include_str!("fourier.cuh"),
    include_str!("spectra.cuh"),
    include_str!("tridiagonal.cuh")
);

/// What one multiplication costs, with its loads and its store.
const MULTIPLICATION: f64 = 16.0;
/// What a step costs in which all wait for one division.
const STEP: f64 = 60.0;

/// How many sweeps of Jacobi's rotations a matrix takes, and the steps in each round of one.
const SWEEPS: usize = 7;
const ROUND: usize = 5;

/// Short signals are transformed together, up to so many entries.
const TRANSFORMED_TOGETHER: usize = 512;

/// With more right-hand sides, elimination keeps enough threads busy.
const REDUCED_COLUMNS: usize = 4;

/// A function of the headers, for one call.
struct Function {
    /// With its template's arguments.
    name: String,
    /// How many reals it needs to work in.
    scratch: usize,
    /// How many barriers it has, one after the other.
    steps: usize,
    work: f64,
    /// How many problems it takes.
    members: usize,
}

fn function(invoke: &Invoke) -> Option<(Function, Routine)> {
    let Callee::Library(routine @ Routine { method, field: Field::Real, batch, .. }) = invoke.callee else {
        return None;
    };
    let plain = |name: String, steps: usize| Function { name, scratch: 0, steps, work: method.work(), members: 1 };
    let function = match method {
        Method::Cholesky { size } => Function { work: 2.0 * method.work(), ..plain(format!("cholesky<{size}>"), size) },
        Method::Lu { rows, columns } => plain(format!("lu<{rows}, {columns}>"), 3 * rows.min(columns)),
        Method::Triangular(system @ Triangular { rows, columns, left, lower, transposed, unit_diagonal, .. }) => {
            let name = format!("triangular<{rows}, {columns}, {left}, {lower}, {transposed}, {unit_diagonal}>");
            plain(name, system.size())
        }
        Method::Tridiagonal { size, columns: columns @ ..=REDUCED_COLUMNS } => {
            let rounds = 2 + size.next_power_of_two().ilog2() as usize;
            let (scratch, work) = (2 * (2 + columns) * size, ((3 + columns) * size * rounds) as f64);
            Function { scratch, work, ..plain(format!("tridiagonal<{size}, {columns}, true>"), rounds) }
        }
        Method::Tridiagonal { size, columns } => {
            Function { scratch: 3 * size, ..plain(format!("tridiagonal<{size}, {columns}, false>"), 2 * size) }
        }
        Method::Qr { rows, columns } => plain(format!("qr<{rows}, {columns}>"), 4 * rows.min(columns)),
        Method::FormQ { rows, columns, reflectors } => {
            plain(format!("form_q<{rows}, {columns}, {reflectors}>"), 2 * reflectors)
        }
        Method::ApplyQ { rows, columns: [_, columns], reflectors, transposed, .. } => {
            plain(format!("apply_q<{rows}, {columns}, {reflectors}, {transposed}>"), 2 * reflectors)
        }
        Method::Fourier(transform, [len @ ..=LONGEST_TRANSFORM, 1]) => {
            let most = (TRANSFORMED_TOGETHER / len.max(1)).min(batch);
            let members = (1..=most).rev().find(|&members| batch.is_multiple_of(members)).unwrap_or(1);
            let (name, factors) = (format!("fourier<{transform:?}, {len}, {members}>"), prime_factors(len));
            let passes: usize = factors.iter().map(|&factor| if factor > 2 { factor } else { 1 }).sum();
            let work = len as f64 * (3 + members * (1 + passes)) as f64;
            Function { name, scratch: (2 + 4 * members) * len, steps: 2 + factors.len() / 2, work, members }
        }
        Method::Eigen { size: size @ ..=LARGEST_ROTATED, lower, vectors } => {
            let (squares, rounds) = ((1 + usize::from(vectors)) * size * size, SWEEPS * size);
            let name = format!("eigen<{size}, {lower}, {vectors}>");
            Function { scratch: squares + 2 * size + 1, work: (rounds * squares) as f64, ..plain(name, ROUND * rounds) }
        }
        Method::Singular { rows, columns, vectors: [left, right] } if rows.max(columns) <= LARGEST_ROTATED => {
            let ([high, size], long) = ([rows.max(columns), rows.min(columns)], left.max(right));
            let vectors = if long > 0 { size * size + usize::from(rows < columns) * high * long } else { 0 };
            let work = (SWEEPS * size * size * (high + size) + high * size * (size + long)) as f64;
            let name = format!("singular<{rows}, {columns}, {long}>");
            Function { scratch: (high + 2) * size + vectors, work, ..plain(name, (ROUND * SWEEPS + 6) * size) }
        }
        _ => return None,
    };
    let is_within_32_bits = routine.extents().iter().flatten().all(|extent| extent.cells() < 1 << 30);
    is_within_32_bits.then_some((function, routine))
}

const LONGEST_TRANSFORM: usize = 1 << 24;
const LARGEST_ROTATED: usize = 1 << 14;

fn prime_factors(mut number: usize) -> Vec<usize> {
    let mut factors = Vec::new();
    while number > 1 {
        let factor = (2..=number.isqrt()).find(|&factor| number.is_multiple_of(factor)).unwrap_or(number);
        factors.push(factor);
        number /= factor;
    }
    factors
}

/// Infinite for a routine that a team does not have.
pub fn price(invoke: &Invoke, team: usize, barrier: f64) -> f64 {
    function(invoke).map_or(f64::INFINITY, |(Function { steps, work, members, .. }, routine)| {
        (routine.batch / members) as f64 * (steps as f64 * (STEP + barrier) + MULTIPLICATION * work / team as f64)
    })
}

/// About how often a routine touches one of its arrays. It works in its results.
pub fn accesses(invoke: &Invoke, array: ArrayId, len: usize) -> f64 {
    let work =
        function(invoke).map_or(0.0, |(function, routine)| function.work * (routine.batch / function.members) as f64);
    len as f64 + if invoke.results.contains(&array) { 2.0 * work } else { work / 4.0 }
}

/// Gives each routine that needs one a last result to work in.
pub fn add_scratch(Program { arrays, body, .. }: &mut Program) {
    fn visit(arrays: &mut Vec<Array>, insts: &mut [Inst]) {
        for inst in insts {
            inst.blocks_mut().iter_mut().for_each(|block| visit(arrays, &mut block.insts));
            if let Inst::Invoke(invoke) = inst
                && let Some((Function { scratch: len @ 1.., .. }, _)) = function(invoke)
            {
                arrays.push(Array { space: Space::Local, cell: arrays[invoke.operands[0].0].cell, len });
                invoke.results.push(ArrayId(arrays.len() - 1));
            }
        }
    }
    visit(arrays, body);
}

/// The statement that runs a routine, given each array's address and length.
pub fn call(invoke: &Invoke, array: impl Fn(ArrayId) -> (String, usize)) -> Option<String> {
    let (Function { name, scratch, members, .. }, routine) = function(invoke)?;
    let batch = routine.batch / members;
    let argument = |&id: &ArrayId| match array(id) {
        (address, _) if batch == 1 || scratch > 0 && Some(&id) == invoke.results.last() => address,
        (address, len) => format!("{address} + member * {}", len / batch),
    };
    let arguments: Vec<_> = invoke.operands.iter().chain(&invoke.results).map(argument).collect();
    let call = format!("routine::{name}({});", arguments.join(", "));
    Some(if batch == 1 { call } else { format!("ROLLED for (u64 member = 0; member < {batch}; member++) {call}") })
}
