//! What the engine promises about a whole call.

use lanes_compiler::ir::{Array, Builder, Cell, Op, Program, Space, Type};
use lanes_cpu::{Engine, Error, Level};

use crate::harness::{Call, flat};

/// Adds each element to a sum, by way of a local array of `scratch` cells.
fn summing(scratch: usize) -> Program {
    let mut builder = Builder::new();
    let [input, local, sum] = [(Space::Input(0), 1), (Space::Local, scratch), (Space::Sum(0), 1)]
        .map(|(space, len)| builder.declare(Array { space, cell: Cell::F64, len }));
    let zero = builder.int(Type::I32, 0);
    let value = builder.load(input, zero);
    builder.store(local, zero, value);
    let value = builder.load(local, zero);
    let term = builder.apply(Op::Sqrt, &[value]);
    builder.store(sum, zero, term);
    builder.finish()
}

fn call(elements: usize) -> Call {
    let bytes = (0..elements).flat_map(|element| (element as f64).to_ne_bytes()).collect();
    Call { elements, operands: vec![(bytes, flat(elements, elements))], results: vec![flat(elements, 1)] }
}

fn run(program: &Program, call: &Call, threads: usize) -> Result<Vec<Vec<u8>>, Error> {
    call.run(program, &Engine::new(program, Level::detect().unwrap())?, threads)
}

#[test]
fn a_sum_is_the_same_for_any_number_of_threads() {
    let (program, call) = (summing(1), call(200_003));
    let total = |results: Vec<Vec<u8>>| f64::from_ne_bytes(results[0][..].try_into().unwrap());
    let totals = [1, 2, 7].map(|threads| total(run(&program, &call, threads).unwrap()));
    assert_eq!(totals, [totals[0]; 3]);
    assert!((totals[0] / total(call.evaluate(&program)) - 1.0).abs() < 1e-12);
}

#[test]
fn buffers_of_the_wrong_size_or_number_are_refused() {
    let spoilers: [fn(&mut Call); 4] = [
        |call| _ = call.operands.pop(),
        |call| _ = call.results.pop(),
        |call| _ = call.operands[0].0.pop(),
        |call| call.elements += 1,
    ];
    for spoil in spoilers {
        let mut call = call(9);
        spoil(&mut call);
        assert!(matches!(run(&summing(1), &call, 1), Err(Error::Mismatch(_))));
    }
}

#[test]
fn a_workspace_that_cannot_be_had_is_an_error() {
    assert!(matches!(run(&summing(1 << 58), &call(99), 2), Err(Error::OutOfMemory { .. })));
}

#[test]
fn a_malformed_program_is_refused() {
    let mut program = summing(1);
    program.body.reverse();
    assert!(matches!(run(&program, &call(1), 1), Err(Error::Malformed(_))));
}
