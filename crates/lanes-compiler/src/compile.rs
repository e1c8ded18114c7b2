//! From the text of one element's StableHLO to a lane program.

use std::panic::resume_unwind;
use std::thread;

use crate::error::{Error, Result};
use crate::hlo::{self, Graph, Module};
use crate::ir::{Array, Program, Space};
use crate::limits;
use crate::lower::lower;
use crate::passes::optimize;
use crate::scalar::DType;

/// Enough for the deepest nesting that the limits allow, unoptimised. The caller's own stack may be small.
const STACK_BYTES: usize = 64 << 20;

/// What an error names when no one operation is to blame.
const WHOLE: &str = "the function";

/// One element's part of an operand or a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// An operand that is the same for all elements, or a result that is summed over them.
    pub shared: bool,
}

/// What became of an element, as the status result tells it. The first fault wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    Fine = 0,
    /// It reached a Python callback. Its results are garbage, and it has added nothing to any sum.
    Escaped = 1,
    /// One of its loops passed `max_steps`. Its results are garbage.
    TooManySteps = 2,
}

#[derive(Clone, Debug)]
pub struct Compiled {
    pub operands: Vec<Port>,
    /// With the status last, if there is one.
    pub results: Vec<Port>,
    /// Optimised and verified.
    pub program: Program,
    /// Whether a mapped operand can decide a branch or the length of a loop.
    pub diverges: bool,
    /// Whether an element can reach a Python callback.
    pub escapes: bool,
    pub max_steps: Option<u64>,
}

impl Compiled {
    /// Whether the last result is a [`Status`] for each element, as a `u8`.
    pub fn has_status(&self) -> bool {
        self.escapes || self.max_steps.is_some()
    }
}

/// Compiles what `_stablehlo.py` wrote. The text is not trusted.
pub fn compile(text: &str) -> Result<Compiled> {
    thread::scope(|scope| {
        let compiler = thread::Builder::new().name("lanes-compiler".into()).stack_size(STACK_BYTES);
        let running = compiler.spawn_scoped(scope, || compile_here(text));
        let running = running.map_err(|error| Error::unsupported(format!("no thread to compile it on: {error}")))?;
        running.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
    .map_err(|error| error.at(WHOLE, None))
}

fn compile_here(text: &str) -> Result<Compiled> {
    let module = Module::parse(text)?;
    compile_module(&module).map_err(|error| error.at(WHOLE, module.line.as_deref()))
}

fn compile_module(module: &Module) -> Result<Compiled> {
    let (graph, max_steps) = (Graph::new(module)?, module.max_steps);
    let (program, escapes) = lower(&graph, max_steps)?;
    let program = optimize(program);
    program.verify().map_err(|malformed| Error::unsupported(malformed.to_string()))?;
    let bytes: usize = program.arrays.iter().filter(|array| array.space == Space::Local).map(Array::bytes).sum();
    if bytes > limits::LOCAL_BYTES {
        let limit = limits::LOCAL_BYTES;
        return Err(Error::unsupported(format!(
            "each element would hold {bytes} bytes of arrays; the limit is {limit}"
        )));
    }
    let port = |(ty, shared): &hlo::Port| Port { dtype: ty.dtype, shape: ty.shape.to_vec(), shared: *shared };
    let [operands, results] = [&graph.operands, &graph.results].map(|ports| ports.iter().map(port).collect());
    let mut compiled = Compiled { operands, results, program, diverges: graph.diverges, escapes, max_steps };
    if compiled.has_status() {
        compiled.results.push(Port { dtype: DType::U8, shape: Vec::new(), shared: false });
    }
    Ok(compiled)
}
