//! Runs a program over all the elements of a call.

use lanes_compiler::ir::{Evaluator, Program, Space};

use crate::{Error, Level, Operand, Pool, Target};

/// A program, made ready for one instruction set.
pub struct Engine(Program);

impl Engine {
    pub fn new(program: &Program, _level: Level) -> Result<Self, Error> {
        program.verify()?;
        Ok(Self(program.clone()))
    }

    /// Runs `elements` elements, and writes every byte of every target.
    pub fn run(
        &self,
        elements: usize,
        operands: &[Operand],
        targets: &mut [Target],
        _pool: &dyn Pool,
    ) -> Result<(), Error> {
        let (mut operand_sizes, mut target_sizes) = (vec![0; operands.len()], vec![0; targets.len()]);
        for array in &self.0.arrays {
            match array.space {
                Space::Input(number) | Space::Shared(number) => operand_sizes[number] = array.bytes(),
                Space::Output(number) | Space::Sum(number) => target_sizes[number] = array.bytes(),
                _ => {}
            }
        }
        let mut results: Vec<_> = targets.iter().map(|target| vec![0; target.bytes.len()]).collect();
        let mut evaluator = Evaluator::new(&self.0);
        for element in 0..elements {
            let ins =
                operands.iter().zip(&operand_sizes).map(|(x, size)| &x.bytes[x.rows.row(element) * size..][..*size]);
            let outs = results.iter_mut().zip(&*targets).zip(&target_sizes);
            let outs = outs.map(|((bytes, x), size)| &mut bytes[x.rows.row(element) * size..][..*size]);
            let _ = evaluator.run(&ins.collect::<Vec<_>>(), &mut outs.collect::<Vec<_>>(), u64::MAX);
        }
        for (target, bytes) in targets.iter_mut().zip(results) {
            target.bytes.iter_mut().zip(bytes).for_each(|(slot, byte)| _ = slot.write(byte));
        }
        Ok(())
    }
}
