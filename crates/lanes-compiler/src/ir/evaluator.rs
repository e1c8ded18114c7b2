//! Runs a program on one element at a time, slowly and plainly: the oracle for every back end.

use super::{ArrayId, Block, Cell, Inst, Op, Program, Space, Value};

pub(super) fn read_cell(bytes: &[u8], cell: Cell, index: usize) -> u64 {
    let mut word = [0; 8];
    word[..cell.bytes()].copy_from_slice(&bytes[index * cell.bytes()..][..cell.bytes()]);
    u64::from_le_bytes(word)
}

fn write_cell(bytes: &mut [u8], cell: Cell, index: usize, bits: u64) {
    bytes[index * cell.bytes()..][..cell.bytes()].copy_from_slice(&bits.to_le_bytes()[..cell.bytes()]);
}

/// The element took more loop steps than the evaluator was given.
#[derive(Debug, PartialEq, Eq)]
pub struct StepLimit;

pub struct Evaluator<'a> {
    program: &'a Program,
    bits: Vec<u64>,
    locals: Vec<Vec<u8>>,
}

struct Element<'a, 'b> {
    operands: &'a [&'a [u8]],
    results: &'a mut [&'b mut [u8]],
    steps_left: u64,
}

impl<'a> Evaluator<'a> {
    /// The program must pass [`Program::verify`].
    pub fn new(program: &'a Program) -> Self {
        let bits = program.values.iter().map(|value| program.values.constant(value).unwrap_or(0)).collect();
        let locals =
            program.arrays.iter().map(|array| vec![0; if array.space == Space::Local { array.bytes() } else { 0 }]);
        Self { program, bits, locals: locals.collect() }
    }

    /// Runs one element, given its own part of each operand and result. Sums are added to.
    pub fn run(&mut self, operands: &[&[u8]], results: &mut [&mut [u8]], max_steps: u64) -> Result<(), StepLimit> {
        self.insts(&self.program.body, &mut Element { operands, results, steps_left: max_steps })
    }

    fn insts(&mut self, insts: &[Inst], element: &mut Element) -> Result<(), StepLimit> {
        let values = &self.program.values;
        for inst in insts {
            match inst {
                Inst::Apply { dst, op, args } => {
                    let bits = std::array::from_fn(|i| args.get(i).map_or(0, |&arg| self.get(arg)));
                    self.bits[dst.index()] =
                        op.eval_out_of_line(values.ty(args[args.len() - 1]), values.ty(*dst), bits);
                }
                Inst::Load { dst, array, index } => {
                    self.bits[dst.index()] = self.load(*array, self.get(*index), element)
                }
                Inst::Store { array, index, value } => self.store(*array, self.get(*index), self.get(*value), element),
                Inst::Fill { array, value } => {
                    for index in 0..self.program.array(*array).len as u64 {
                        self.store(*array, index, self.get(*value), element);
                    }
                }
                Inst::Copy { to, from } => {
                    for index in 0..self.program.array(*to).len as u64 {
                        self.store(*to, index, self.load(*from, index, element), element);
                    }
                }
                Inst::Switch(switch) => {
                    let arm = self.get(switch.selector).min(switch.arms.len() as u64 - 1);
                    let yields = self.block(&switch.arms[arm as usize], element)?;
                    self.set(&switch.results, &yields);
                }
                Inst::Loop(repeat) => {
                    let mut state: Vec<u64> = repeat.init.iter().map(|&value| self.get(value)).collect();
                    let mut running = self.get(repeat.enter) != 0;
                    while running {
                        element.steps_left = element.steps_left.checked_sub(1).ok_or(StepLimit)?;
                        self.set(&repeat.params, &state);
                        state = self.block(&repeat.body, element)?;
                        running = self.get(repeat.again) != 0;
                    }
                    self.set(&repeat.results, &state);
                }
            }
        }
        Ok(())
    }

    fn block(&mut self, block: &Block, element: &mut Element) -> Result<Vec<u64>, StepLimit> {
        self.insts(&block.insts, element)?;
        Ok(block.yields.iter().map(|&value| self.get(value)).collect())
    }

    fn get(&self, value: Value) -> u64 {
        self.bits[value.index()]
    }

    fn set(&mut self, values: &[Value], bits: &[u64]) {
        for (value, &bits) in values.iter().zip(bits) {
            self.bits[value.index()] = bits;
        }
    }

    fn load(&self, id: ArrayId, index: u64, element: &Element) -> u64 {
        let array = self.program.array(id);
        let bytes = match &array.space {
            Space::Input(operand) | Space::Shared(operand) => element.operands[*operand],
            Space::Table(bytes) => bytes,
            _ => &self.locals[id.0],
        };
        read_cell(bytes, array.cell, index.min(array.len as u64 - 1) as usize)
    }

    fn store(&mut self, id: ArrayId, index: u64, mut bits: u64, element: &mut Element) {
        let array = self.program.array(id);
        let index = index.min(array.len as u64 - 1) as usize;
        let bytes = match array.space {
            Space::Output(result) | Space::Sum(result) => &mut *element.results[result],
            _ => &mut self.locals[id.0],
        };
        if let Space::Sum(_) = array.space {
            let ty = array.cell.ty();
            bits = Op::Add.eval_out_of_line(ty, ty, [read_cell(bytes, array.cell, index), bits, 0, 0]);
        }
        write_cell(bytes, array.cell, index, bits);
    }
}
