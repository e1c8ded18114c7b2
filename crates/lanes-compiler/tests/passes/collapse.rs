//! Loop collapsing.

use lanes_compiler::passes::collapse_loops;

use crate::{assert_keeps, assert_rewrites};

/// Five rows of three cells. `from` defines the cell that is read.
fn copy(from: &str) -> String {
    format!(
        "each %i < 5:
           %row: i32 = mul %i, 3
           each %j < 3:
             %to: i32 = add %row, %j
             {from}
             %x: f64 = input0[%from]
             output0[%to] = %x
             yield
           yield"
    )
}

#[test]
fn rows_that_follow_one_another_become_one() {
    assert_rewrites(
        collapse_loops,
        &copy("%from: i32 = add %to, 7"),
        "each %j < 15:
           %from: i32 = add %j, 7
           %x: f64 = input0[%from]
           output0[%j] = %x
           yield",
    );
}

#[test]
fn a_gap_between_rows_or_a_counter_by_itself_keeps_them_apart() {
    assert_keeps(collapse_loops, &copy("%from: i32 = add %to, %i"));
    assert_keeps(collapse_loops, &copy("%from: i32 = xor %j, 1"));
    assert_keeps(collapse_loops, &copy("%back: i32 = sub %row, %j\n %from: i32 = add %back, 2"));
}

#[test]
fn a_counter_that_is_widened_by_itself_keeps_them_apart() {
    let backwards = "%i2: i32 = sub 12, %row
                     %j2: i32 = sub 2, %j
                     %i3: i64 = convert_u %i2
                     %j3: i64 = convert_u %j2
                     %from: i64 = add %i3, %j3";
    assert_keeps(collapse_loops, &copy(backwards));
}
