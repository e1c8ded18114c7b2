//! How large an array dissolves into values. Values are several times faster than memory, but slower to compile, so a
//! function is lowered again with smaller ones if it grows too long.

use super::Lowerer;
use super::tensor::TINY;
use crate::error::{Error, Result};
use crate::hlo::{Graph, Kind};
use crate::limits;

#[derive(Clone, Copy)]
pub struct Budget {
    /// The largest array that dissolves.
    pub dissolved: usize,
    pub instructions: usize,
}

/// For each attempt: the largest array that dissolves, the elementwise entries for which it is worth trying, and the
/// instructions after which it is given up. Those are generous, since a product of matrices is far slower in memory.
const ATTEMPTS: [(usize, usize, usize); 3] = [(1024, 20_000, 500_000), (256, 100_000, 600_000), (64, 200_000, 700_000)];

/// The budgets to try in turn. Each dissolves something that the next does not, and the last has the whole limit.
pub fn budgets(graph: &Graph) -> Vec<Budget> {
    let (mut lens, mut elementwise) = (Vec::new(), Vec::new());
    graph.main.walk(&mut |op| {
        lens.extend(op.results.iter().map(|&id| graph.types[id].len()));
        if let Kind::Elementwise(_) = *op.kind {
            elementwise.push(graph.types[op.results[0]].len());
        }
    });
    let mut budgets = vec![Budget { dissolved: TINY, instructions: limits::INSTRUCTIONS }];
    for (dissolved, entries, instructions) in ATTEMPTS.into_iter().rev() {
        let next = budgets[0].dissolved;
        if !lens.iter().any(|&len| next < len && len <= dissolved) {
            budgets[0].dissolved = dissolved;
        } else if elementwise.iter().filter(|&&len| len <= dissolved).sum::<usize>() <= entries {
            budgets.insert(0, Budget { dissolved, instructions });
        }
    }
    budgets
}

impl Lowerer<'_> {
    /// Counts work, and gives up past the budget.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.is_over_budget() {
            return Err(Error::unsupported(format!("the function needs over {} instructions", limits::INSTRUCTIONS)));
        }
        Ok(())
    }

    pub fn is_over_budget(&self) -> bool {
        self.steps / limits::STEPS_PER_INSTRUCTION > self.allowance || self.builder.emitted() > self.allowance
    }

    /// Allows for instructions that smaller arrays would not save.
    pub fn excuse(&mut self, instructions: usize) {
        self.allowance = limits::INSTRUCTIONS.min(self.allowance + instructions);
    }
}
