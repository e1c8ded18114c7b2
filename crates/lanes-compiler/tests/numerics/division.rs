//! Integer division by way of floats gives what the lane operations define.

use lanes_compiler::ir::Op;
use lanes_compiler::scalar::DType;

use crate::function::{Function, noise};

#[test]
fn quotients_and_remainders_are_exact() {
    let around_powers =
        (0..64).step_by(3).chain([1, 31, 32, 49, 50, 52]).flat_map(|bit| [0, 1, 2].map(|up| (1 << bit) - 1 + up));
    let of_any_length = noise(1).zip(noise(2)).take(60).map(|(bits, length)| bits >> (length % 64));
    let numbers: Vec<u64> =
        around_powers.chain(of_any_length).chain([10, 49]).flat_map(|x: u64| [x, x.wrapping_neg()]).collect();
    let cases = [
        (DType::I32, Op::DivS, Op::RemS),
        (DType::U32, Op::DivU, Op::RemU),
        (DType::I64, Op::DivS, Op::RemS),
        (DType::U64, Op::DivU, Op::RemU),
    ];
    for (dtype, divide, remainder) in cases {
        for (name, op) in [("divide", divide), ("remainder", remainder)] {
            let (general, ty) = (Function::named(name, dtype, None), dtype.lane_type());
            for &y in &numbers {
                let by_constant = Function::named(name, dtype, Some(y));
                let multiples =
                    noise(y).zip(0..64).map(|(bits, drop)| (bits >> drop).wrapping_mul(y).wrapping_sub(drop & 1));
                for x in numbers.iter().copied().chain(multiples) {
                    let want = op.eval_out_of_line(ty, ty, [x & ty.mask(), y & ty.mask(), 0, 0]);
                    assert_eq!([general.call(&[x, y]), by_constant.call(&[x])], [want; 2], "{name} {dtype} {x} {y}");
                }
            }
        }
    }
}
