//! Runs the emitted arithmetic in the evaluator, against references that share no code with it.

mod accuracy;
mod division;
mod function;
mod narrow;
