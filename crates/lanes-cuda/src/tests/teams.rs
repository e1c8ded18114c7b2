//! Teams of threads beside the evaluator.

use std::fmt::Write;

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::{Array, Cell, Program, Space};
use lanes_routines::{Extent, Field, Method, Precision, Routine, Transform, Triangular};

use super::map::check_by;
use super::programs::Case;
use super::{host, pack, random};
use crate::{TEAMS, fastest};

/// Operands are declared first and in order, then results. `entry` gives a cell of an operand by its place in a row.
pub fn case(text: &str, elements: usize, team: usize, entry: impl Fn(&Array, usize) -> f64) -> Case {
    let program: Program = text.parse().unwrap();
    let (mut operands, mut results, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
    for array in program.arrays.iter().filter(|array| !matches!(array.space, Space::Local | Space::Table(_))) {
        let rows = if matches!(array.space, Space::Shared(_) | Space::Sum(_)) { 1 } else { elements };
        let bits = |at| match (array.cell, entry(array, at)) {
            (Cell::F64, number) => number.to_bits(),
            (Cell::F32, number) => (number as f32).to_bits().into(),
            (_, number) => number as i64 as u64,
        };
        let (side, bytes) = match array.space.is_result() {
            true => (&mut results, host::unwritten(rows * array.bytes())),
            false => (&mut operands, pack(array.cell.bytes(), (0..rows * array.len).map(bits))),
        };
        side.push(RowMap::new(&[elements], &[rows]).unwrap());
        buffers.push(bytes);
    }
    Case { program, elements, operands, results, fatal_status: None, team, buffers }
}

/// Sums of these are exact in any order.
pub fn whole(array: &Array, at: usize) -> f64 {
    (random(array.len + at) % 9) as f64
}

/// A stencil whose steps depend on the data, with a branch, a lone store and a running sum between its sweeps.
const STENCIL: &str = "
    input0: i32[150]
    output0: i32[150]
    output1: i32[1]
    local0: i32[150]
    local1: i32[150]
    local2: i32[150]
    copy local0, input0
    %first: i32 = input0[0]
    %steps: i32, %total: i32 = loop (%step, %sum) from (0, 0) if true:
      %most: i32 = each %i < 150 (%m) from (0) by (max_u):
        %before: i32 = sub %i, 1
        %after: i32 = add %i, 37
        %left: i32 = local0[%before]
        %right: i32 = local0[%after]
        %new: i32 = add %left, %right
        local1[%i] = %new
        %larger: i32 = max_u %m, %new
        yield %larger
      %odd: i32 = and %most, 1
      switch %odd
      case 0:
        copy local0, local1
        yield
      case 1:
        local1[%first] = %step
        %all: i32 = for %j < 150 (%run) from (0):
          %term: i32 = local1[%j]
          %longer: i32 = add %run, %term
          local2[%j] = %longer
          yield %longer
        copy local0, local2
        local0[149] = %all
        yield
      %middle: i32 = local0[75]
      %more: i32 = xor %sum, %middle
      %next: i32 = add %step, 1
      %again: bool = le %next, %first
      yield %next, %more; again if %again
    copy output0, local0
    output1[0] = %total
";

/// Reductions along both axes of a matrix, products with a shared one and into a sum, and more than shared memory holds.
const MATRICES: &str = r#"
    input0: f32[777]
    shared1: f32[1480]
    output0: f32[21]
    output1: f32[37]
    output2: f32[840]
    output3: f32[1]
    sum4: f32[777]
    local0: f32[21]
    local1: f32[37]
    local2: f32[840]
    local3: f32[13000]
    %total: f32 = each %row < 21 (%t) from (1.0_f32) by (add):
      %start: i32 = mul %row, 37
      %across: f32 = each %k < 37 (%a) from (0.0_f32) by (add):
        %at: i32 = add %start, %k
        %x: f32 = input0[%at]
        %b: f32 = add %a, %x
        yield %b
      local0[%row] = %across
      %u: f32 = add %t, %across
      yield %u
    each %column < 37:
      %down: f32 = each %l < 21 (%c) from (0.0_f32) by (max):
        %skipped: i32 = mul %l, 37
        %place: i32 = add %skipped, %column
        %y: f32 = input0[%place]
        %d: f32 = max %c, %y
        yield %d
      local1[%column] = %down
      yield
    invoke (local2) = (input0, shared1) {"method":{"Product":{"rows":21,"depth":37,"columns":40,"transposed":[false,true]}},"precision":"Single","batch":1}
    invoke (sum4) += (local0, local1) {"method":{"Product":{"rows":21,"depth":1,"columns":37,"transposed":[false,false]}},"precision":"Single","batch":1}
    fill local3, %total
    copy output0, local0
    copy output1, local1
    copy output2, local2
    %last: f32 = local3[12999]
    output3[0] = %last
"#;

/// What lies above the diagonals of the Cholesky factors, which are the first result, is unspecified.
const CLEAR_ABOVE: &str = "
    each %i < 338:
      %line: i32 = div_u %i, 13
      %row: i32 = rem_u %i, 13
      %column: i32 = rem_u %line, 13
      %above: bool = lt %row, %column
      %entry: f64 = local0[%i]
      %kept: f64 = select %above, 0.0, %entry
      local0[%i] = %kept
      yield
";

/// Runs each method on a batch of two. All that is as long as a matrix of `SIDE` by `SIDE` is positive definite.
fn routines(team: usize) -> Case {
    const SIDE: usize = 13;
    let (size, rows, columns) = (SIDE, SIDE, 9);
    let mut methods = vec![
        Method::Cholesky { size },
        Method::Lu { rows, columns },
        Method::Lu { rows: columns, columns: rows },
        Method::Tridiagonal { size, columns: 2 },
        Method::Tridiagonal { size, columns: 5 },
        Method::Qr { rows, columns },
        Method::FormQ { rows, columns, reflectors: 3 },
        Method::ApplyQ { rows, columns: [columns, 2], reflectors: 3, transposed: true, conjugated: false },
        Method::Fourier(Transform::Forward, [24, 1]),
        Method::Fourier(Transform::Inverse, [35, 1]),
        Method::Fourier(Transform::FromReal, [32, 1]),
        Method::Fourier(Transform::ToReal, [18, 1]),
    ];
    methods.extend((0..8).map(|flags: usize| {
        let [left, lower, transposed] = [1, 2, 4].map(|bit| flags & bit != 0);
        let others = [1, 3, 9][flags % 3];
        let [rows, columns] = if left { [SIDE, others] } else { [others, SIDE] };
        Method::Triangular(Triangular {
            rows,
            columns,
            left,
            lower,
            transposed,
            conjugated: false,
            unit_diagonal: flags == 5,
        })
    }));
    let [mut inputs, mut outputs, mut locals, mut body] = <[String; 4]>::default();
    let (mut operands, mut results) = (0.., 0..);
    for method in methods {
        let shape = |extent: &Extent| match *extent {
            Extent::Reals(len) => format!("f64[{}]", 2 * len),
            _ => format!("i32[{}]", 2 * extent.cells()),
        };
        let ([given, made], mut names, mut copies) = (
            Routine { method, precision: Precision::Double, field: Field::Real, batch: 1 }.extents(),
            <[String; 2]>::default(),
            String::new(),
        );
        for (extent, number) in given.iter().zip(&mut operands) {
            writeln!(inputs, "input{number}: {}", shape(extent)).unwrap();
            write!(names[0], "input{number} ").unwrap();
        }
        for (extent, number) in made.iter().zip(&mut results) {
            writeln!(outputs, "output{number}: {}", shape(extent)).unwrap();
            writeln!(locals, "local{number}: {}", shape(extent)).unwrap();
            writeln!(copies, "copy output{number}, local{number}").unwrap();
            write!(names[1], "local{number} ").unwrap();
        }
        let cleared = if matches!(method, Method::Cholesky { .. }) { CLEAR_ABOVE } else { "" };
        let ([given, made], method) = (names, serde_json::to_string(&method).unwrap());
        let routine = format!(r#"{{"method":{method},"precision":"Double","batch":2}}"#);
        write!(body, "invoke ({made}) = ({given}) {routine}\n{cleared}{copies}").unwrap();
    }
    case(&[inputs, outputs, locals, body].concat(), 3, team, |array, at| {
        let is_diagonal = array.len == 2 * SIDE * SIDE && (at % (SIDE * SIDE)).is_multiple_of(SIDE + 1);
        random(array.len + at) as i64 as f64 / i64::MAX as f64 + if is_diagonal { SIDE as f64 } else { 0.0 }
    })
}

/// Part of a warp, and a block.
const SIZES: [usize; 2] = [8, 128];

pub fn all() -> impl Iterator<Item = Case> {
    [case(STENCIL, 9, 8, whole), case(MATRICES, 9, 128, whole), routines(32)].into_iter()
}

#[test]
fn barriers_part_the_sweeps_of_a_stencil() {
    for team in [8, 32, 128] {
        check_by(case(STENCIL, 11, team, whole), |_, got, want| got == want);
    }
}

#[test]
fn nests_products_and_arrays_in_the_workspace() {
    for team in [1].into_iter().chain(SIZES) {
        check_by(case(MATRICES, 19, team, whole), |_, got, want| got == want);
    }
}

fn is_close(cell: Cell, got: &[u8], want: &[u8]) -> bool {
    let number = |bytes: &[u8]| f64::from_ne_bytes(bytes.try_into().unwrap());
    got == want || cell == Cell::F64 && (number(got) - number(want)).abs() <= 1e-10 * (1.0 + number(want).abs())
}

#[test]
fn every_routine() {
    for team in SIZES {
        check_by(routines(team), is_close);
    }
}

#[test]
fn a_dominant_tridiagonal_system_needs_no_pivots_unless_it_may_be_singular() {
    const SYSTEM: &str = r#"
        input0: f64[74]
        input1: f64[74]
        input2: f64[74]
        input3: f64[222]
        output0: f64[222]
        output1: i32[2]
        local0: f64[222]
        local1: i32[2]
        invoke (local0 local1) = (input0 input1 input2 input3) {"method":{"Tridiagonal":{"size":37,"columns":3}},"precision":"Double","batch":2}
        copy output0, local0
        copy output1, local1
    "#;
    // The diagonal at its ends and inside, between entries of -1. The last is singular.
    for (team, [ends, inside]) in SIZES.into_iter().cycle().zip([[3.0, -2.5], [2.0, 2.0], [0.5, 1.5], [1.0, 2.0]]) {
        let entry = |array: &Array, at: usize| match array.space {
            Space::Input(1) => [inside, ends][usize::from([0, 36].contains(&(at % 37)))],
            Space::Input(3) => whole(array, at),
            _ => -1.0,
        };
        let is_singular = ends == 1.0;
        check_by(case(SYSTEM, 3, team, entry), |cell, got, want| {
            is_close(cell, got, want) || is_singular && cell == Cell::F64
        });
    }
}

#[test]
fn few_elements_get_more_threads_than_many() {
    let team = |text: &str, elements| fastest(&text.parse().unwrap(), elements, &TEAMS).unwrap().team;
    assert!(team(MATRICES, 8) >= 128 && team(MATRICES, 1 << 20) < team(MATRICES, 8));
    assert_eq!(team("input0: f32[1]\noutput0: f32[1]\n%x: f32 = input0[0]\noutput0[0] = %x", 8), 1);
}
