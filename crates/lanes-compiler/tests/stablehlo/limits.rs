//! Short texts that ask for much: deep nests, and calls that multiply.

use lanes_compiler::{Error, Way};

use crate::compile;
use serde_json::{Value, json};

use crate::{WAYS, run};

/// A module over `i32` scalars. Region `k` may define the values from `10 * k`; the last calls the one before it.
fn module(mut regions: Vec<Value>) -> String {
    let first = 10 * regions.len();
    regions.push(json!({"params": [], "returns": [first + 1], "ops": [
        {"op": "operand", "attrs": {"number": 0}, "out": [first]},
        {"op": "call", "regions": [regions.len() - 1], "in": [first], "out": [first + 1]},
    ]}));
    let (types, operands) = (json!([{"dtype": "i32", "shape": []}]), json!([{"type": 0, "shared": false}]));
    let values = vec![0; first + 2];
    json!({"version": 1, "operands": operands, "summed": [false], "types": types, "values": values, "regions": regions})
        .to_string()
}

fn doubling() -> Value {
    json!({"params": [0], "returns": [1], "ops": [{"op": "add", "in": [0, 0], "out": [1]}]})
}

/// Functions that each call the one before so many times.
fn calls(depth: usize, times: usize) -> String {
    let function = |k: usize| {
        let call = |i| json!({"op": "call", "regions": [k - 1], "in": [10 * k + i], "out": [10 * k + i + 1]});
        json!({"params": [10 * k], "returns": [10 * k + times], "ops": (0..times).map(call).collect::<Vec<_>>()})
    };
    module(std::iter::once(doubling()).chain((1..depth).map(function)).collect())
}

/// Functions that each call the one before unless their operand is 0.
fn branches(depth: usize) -> String {
    let mut regions = vec![doubling()];
    for _ in 0..depth {
        let (k, x) = (regions.len(), 10 * regions.len());
        let call = json!({"op": "call", "regions": [k - 1], "in": [x], "out": [x + 1]});
        let case = json!({"op": "case", "regions": [k, k + 1], "in": [x], "out": [x + 2]});
        regions.push(json!({"params": [], "returns": [x], "ops": []}));
        regions.push(json!({"params": [], "returns": [x + 1], "ops": [call]}));
        regions.push(json!({"params": [x], "returns": [x + 2], "ops": [case]}));
    }
    module(regions)
}

fn is_refused(text: &str, why: &str) -> bool {
    matches!(compile(text, Way::Along), Err(Error::Unsupported { reason, .. }) if reason.contains(why))
}

#[test]
fn the_deepest_nests_compile_whatever_the_caller_s_stack() {
    let caller = std::thread::Builder::new().stack_size(128 << 10);
    let compiled =
        caller.spawn(|| [branches(128), calls(2048, 1)].map(|text| WAYS.map(|way| compile(&text, way).unwrap())));
    for compiled in compiled.unwrap().join().unwrap().into_iter().flatten() {
        assert_eq!(run(&compiled, &[&21_i32.to_le_bytes()]), [42_i32.to_le_bytes()]);
    }
}

#[test]
fn deeper_ones_are_refused() {
    assert!(is_refused(&branches(129), "nest over 128"));
    assert!(is_refused(&calls(20_000, 1), "nest over 2048"));
}

#[test]
fn calls_that_multiply_are_refused() {
    assert!(is_refused(&calls(100, 2), "over 2000000 operations"));
}

#[test]
fn a_function_that_calls_itself_is_invalid() {
    let endless =
        json!({"params": [0], "returns": [1], "ops": [{"op": "call", "regions": [0], "in": [0], "out": [1]}]});
    assert!(matches!(compile(&module(vec![endless]), Way::Along), Err(Error::Invalid(_))));
}
