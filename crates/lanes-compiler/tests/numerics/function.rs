//! A function of scalars, compiled as the CPU engine has it.

use lanes_compiler::ir::{Array, Builder, Evaluator, Program, Space, Type};
use lanes_compiler::scalar::{DType, Elementwise, Scalar};
use lanes_compiler::{Pipeline, math};

pub struct Function {
    pub program: Program,
    inputs: Vec<DType>,
}

impl Function {
    pub fn new(inputs: &[DType], body: impl FnOnce(&mut Builder, &[Scalar]) -> Scalar) -> Self {
        let mut builder = Builder::new();
        let first = builder.int(Type::I32, 0);
        let array = |space, dtype: DType| Array { space, cell: dtype.cell(), len: dtype.parts() };
        let mut args = Vec::new();
        for (number, &dtype) in inputs.iter().enumerate() {
            let input = builder.declare(array(Space::Input(number), dtype));
            args.push(Scalar::load(&mut builder, dtype, input, first));
        }
        let result = body(&mut builder, &args);
        let output = builder.declare(array(Space::Output(0), result.dtype()));
        result.store(&mut builder, output, first);
        let program = math::expand(&Pipeline::default().optimize(builder.finish()));
        program.verify().unwrap();
        Self { program, inputs: inputs.to_vec() }
    }

    /// An elementwise operation. With `constant`, those bits are its last operand.
    pub fn named(name: &str, dtype: DType, constant: Option<u64>) -> Self {
        let op = Elementwise::named(name).unwrap();
        Self::new(&vec![dtype; op.arity() - usize::from(constant.is_some())], |builder, args| {
            let constant = constant.map(|bits| Scalar::from_bytes(builder, dtype, &bits.to_le_bytes()));
            op.apply(builder, &args.iter().copied().chain(constant).collect::<Vec<_>>()).unwrap()
        })
    }

    /// From bits to bits. Spare arguments are ignored.
    pub fn call(&self, args: &[u64]) -> u64 {
        let bytes: Vec<_> = args.iter().map(|arg| arg.to_le_bytes()).collect();
        let operands: Vec<_> = bytes.iter().zip(&self.inputs).map(|(bytes, dtype)| &bytes[..dtype.bytes()]).collect();
        let mut result = [0; 8];
        Evaluator::new(&self.program).run(&operands, &mut [&mut result], 0).unwrap();
        u64::from_le_bytes(result)
    }
}

/// The same well-mixed bits on every run.
pub fn noise(seed: u64) -> impl Iterator<Item = u64> {
    (seed << 32..).map(|count| {
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(mix(count + 1)))
    })
}
