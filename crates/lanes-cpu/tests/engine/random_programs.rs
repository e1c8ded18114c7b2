use fastrand::Rng;
use lanes_compiler::Pipeline;
use lanes_compiler::ir::Program;

use crate::generator::{random_call, random_program};
use crate::harness::assert_same;

/// `LANES_TEST_PROGRAMS=100000` makes a longer run.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("LANES_TEST_PROGRAMS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn every_engine_agrees_with_the_evaluator() {
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let size = rng.choice([5, 20, 60, 150]).unwrap();
        let program = random_program(rng, size, seed % 4 == 0);
        let grid = rng.choice([[1, 1], [0, 4], [3, 5], [1, 17], [8, 8], [2, 67], [33, 9]]).unwrap();
        random_call(rng, &program, grid).check(&program, &format!("seed {seed}"));
    }
}

#[test]
fn loops_refill_and_tiles_follow_one_another() {
    for seed in seeds(12) {
        let rng = &mut Rng::with_seed(!seed);
        let program = random_program(rng, 50, false);
        random_call(rng, &program, [3, 1777]).check(&program, &format!("seed {seed}"));
    }
}

#[test]
fn long_kernels_split_and_spill() {
    for seed in seeds(6) {
        let rng = &mut Rng::with_seed(seed);
        let program = random_program(rng, 2500, seed % 2 == 0);
        random_call(rng, &program, [1, 41]).check(&program, &format!("seed {seed}"));
    }
}

#[test]
fn optimizing_changes_no_result() {
    for seed in seeds(300) {
        let rng = &mut Rng::with_seed(seed);
        let program = random_program(rng, 80, true);
        let (call, optimized) = (random_call(rng, &program, [2, 9]), Pipeline::default().optimize(program.clone()));
        optimized.verify().unwrap();
        assert_same(&program, &call.evaluate(&optimized), &call.evaluate(&program), &format!("seed {seed}"));
    }
}

#[test]
fn the_text_form_reads_back() {
    for seed in seeds(100) {
        let rng = &mut Rng::with_seed(seed);
        let program = random_program(rng, 80, true);
        let (call, read) = (random_call(rng, &program, [1, 3]), program.to_string().parse::<Program>().unwrap());
        read.verify().unwrap();
        assert_eq!(read.to_string(), program.to_string());
        assert_same(&program, &call.evaluate(&read), &call.evaluate(&program), &format!("seed {seed}"));
    }
}
