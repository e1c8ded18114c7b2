//! Lowers one element's StableHLO to a lane program, by running it on tensors of lane values.
//!
//! Each operation is written once, as the entry of its result at an [`index::Index`]. For a small array that is asked
//! at every static position, and the array dissolves into values. For a large one it is asked where the array is
//! read, or in a loop that fills memory.

mod branches;
mod budget;
mod combine;
mod faults;
mod index;
mod iterate;
mod lazy;
mod loops;
mod memory;
mod products;
mod read;
mod reductions;
mod routines;
mod shapes;
mod sort;
mod tensor;
mod unroll;
mod updates;

use smallvec::SmallVec;

use crate::Status;
use crate::error::{Error, Result};
use crate::hlo::{Graph, Id, Kind, Op, Region, TensorType};
use crate::ir::{ArrayId, Builder, Program, Space, Type, Value};
use crate::scalar::{DType, Scalar};
use budget::{Budget, budgets};
use faults::Faults;
use memory::Memory;
use tensor::Tensor;

pub struct Lowerer<'g> {
    graph: &'g Graph<'g>,
    builder: Builder,
    tensors: Vec<Option<Tensor>>,
    memory: Memory,
    faults: Faults,
    operands: Vec<ArrayId>,
    results: Vec<ArrayId>,
    sums: Sums,
    dissolved: usize,
    /// How many instructions this attempt may take.
    allowance: usize,
    steps: usize,
}

/// Which elements add to sums. One that escapes must add nothing, since it is run again.
#[derive(Clone, Copy)]
enum Sums {
    /// Those without a fault so far, which is right if no element can escape after adding.
    SoFar,
    /// None: this is a first run, to learn the status.
    Postponed,
    Only(Value),
}

/// The program, and whether an element can escape. If one can, or there is a step limit, the last result is the status.
pub fn lower(graph: &Graph, max_steps: Option<u64>) -> Result<(Program, bool)> {
    for budget in budgets(graph) {
        let mut lowerer = Lowerer::new(graph, budget, max_steps);
        match lowerer.main() {
            Err(_) if lowerer.is_over_budget() && budget.instructions < crate::limits::INSTRUCTIONS => {}
            outcome => return outcome.map(|()| (lowerer.builder.finish(), lowerer.faults.escapes)),
        }
    }
    unreachable!("the last budget is the limit")
}

impl<'g> Lowerer<'g> {
    fn new(graph: &'g Graph<'g>, budget: Budget, max_steps: Option<u64>) -> Self {
        let mut builder = Builder::new();
        let status = builder.int(Type::I32, Status::Fine as i64);
        Self {
            graph,
            builder,
            tensors: vec![None; graph.types.len()],
            memory: Memory::default(),
            faults: Faults { status, is_certain: true, escapes: false, max_steps },
            operands: Vec::new(),
            results: Vec::new(),
            sums: Sums::SoFar,
            dissolved: budget.dissolved,
            allowance: budget.instructions,
            steps: 0,
        }
    }

    fn main(&mut self) -> Result<()> {
        let Graph { main, operands, results, .. } = self.graph;
        let mut declare = |ports: &[(TensorType, bool)], spaces: [fn(usize) -> Space; 2]| -> Vec<_> {
            ports
                .iter()
                .enumerate()
                .map(|(i, (ty, shared))| self.declare(spaces[usize::from(*shared)](i), ty))
                .collect()
        };
        (self.operands, self.results) =
            (declare(operands, [Space::Input, Space::Shared]), declare(results, [Space::Output, Space::Sum]));

        let adds_early = main
            .ops
            .iter()
            .flat_map(|op| &op.regions)
            .any(|inner| inner.any(|op| matches!(*op.kind, Kind::Accumulate { .. })));
        let runs_twice = adds_early && main.any(|op| matches!(*op.kind, Kind::Callback { .. }));
        self.sums = if runs_twice { Sums::Postponed } else { Sums::SoFar };
        let returned = self.region(main, &[])?;
        let outputs = (0..results.len()).filter(|&i| !results[i].1);
        outputs.zip(&returned).try_for_each(|(i, tensor)| self.write_all(self.results[i], tensor))?;
        if self.faults.escapes || self.faults.max_steps.is_some() {
            let ty = TensorType { dtype: DType::U8, shape: [].into() };
            let (array, status) =
                (self.declare(Space::Output(results.len()), &ty), Scalar::new(DType::U8, &[self.faults.status]));
            self.write_all(array, &self.splat(&ty, status))?;
        }
        if runs_twice {
            self.sums = Sums::Only(self.is_fine());
            self.faults.status = self.status(Status::Fine);
            self.region(main, &[])?;
        }
        Ok(())
    }

    fn get(&self, id: Id) -> Tensor {
        self.tensors[id].clone().expect("scopes were checked")
    }

    fn get_all(&self, ids: &[Id]) -> SmallVec<[Tensor; 3]> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    fn bind(&mut self, ids: &[Id], tensors: &[Tensor]) {
        ids.iter().zip(tensors).for_each(|(&id, tensor)| self.tensors[id] = Some(tensor.clone()));
    }

    fn region(&mut self, region: &Region, args: &[Tensor]) -> Result<Vec<Tensor>> {
        self.spend(1 + args.len() + region.returns.len())?;
        self.bind(&region.params, args);
        region.ops.iter().try_for_each(|op| self.op(op))?;
        Ok(self.get_all(&region.returns).into_vec())
    }

    /// Applies a combiner or a comparator.
    fn call(&mut self, region: &Region, args: &[Scalar]) -> Result<Vec<Scalar>> {
        // Callers may be inside loops of their own, which carry no status.
        let may_fault = |op: &Op| {
            matches!(*op.kind, Kind::Callback { .. })
                || self.faults.max_steps.is_some() && matches!(*op.kind, Kind::While)
        };
        if region.any(may_fault) {
            return Err(Error::unsupported(
                "its combiner has a callback, or a loop that max_steps would have to bound",
            ));
        }
        let args: Vec<_> =
            region.params.iter().zip(args).map(|(&id, &arg)| self.splat(&self.graph.types[id], arg)).collect();
        let results = self.region(region, &args)?;
        self.read_each(&results, &index::Index::at(0))
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        self.spend(1).and_then(|()| self.dispatch(op)).map_err(|error| error.at(op.name, op.line))
    }

    fn dispatch(&mut self, op: &Op) -> Result<()> {
        if op.kind.is_control() {
            self.settle_inputs(op)?;
        }
        let (mut args, graph) = (self.get_all(&op.args), self.graph);
        self.end_chains(&mut args, matches!(*op.kind, Kind::Elementwise(_) | Kind::Reshape | Kind::While))?;
        let types: SmallVec<[_; 2]> = op.results.iter().map(|&id| &graph.types[id]).collect();
        let results = match (&*op.kind, &op.regions[..]) {
            (Kind::Unsupported { reason, .. }, _) => return Err(Error::unsupported(reason)),
            (Kind::Case, arms) => self.case(&args[0], arms)?,
            (Kind::While, [test, body]) => self.r#while(test, body, &args)?,
            (Kind::Callback { .. }, _) => self.callback(&types)?,
            (Kind::Accumulate { result, steps }, _) => {
                let when = match self.sums {
                    Sums::SoFar => self.is_fine(),
                    Sums::Postponed => return Ok(()),
                    Sums::Only(when) => when,
                };
                return self.accumulate(self.results[*result], &args[0], steps, when);
            }
            _ if types.iter().all(|ty| ty.len() == 0) => self.zeros(&types),
            (Kind::Scatter(indexing), [combiner]) => self.scatter(indexing, &args, combiner)?,
            (Kind::Reduce(dimensions), [body]) => self.reduce(&types, dimensions, &args, body)?,
            (Kind::ReduceWindow(slides), [body]) => self.reduce_window(&types, slides, &args, body)?,
            (Kind::Sort(dimension), [less]) => {
                let wanted = op.results.iter().map(|id| graph.prefixes[id]).fold(1, usize::max);
                self.sort(&types, *dimension, wanted, &args, less)?
            }
            (Kind::Routine(routine, options), _) => self.routine(&types, routine, options, &args)?,
            (kind, _) => {
                self.tensors[op.results[0]] = Some(self.single(kind, types[0], &args)?);
                return Ok(());
            }
        };
        self.bind(&op.results, &results);
        Ok(())
    }

    /// The operations with one result and no region.
    fn single(&mut self, kind: &Kind, ty: &TensorType, args: &[Tensor]) -> Result<Tensor> {
        match kind {
            Kind::Operand(number) => self.read_only(self.operands[*number], ty),
            Kind::Constant(bytes) => self.constant(ty, bytes),
            Kind::Iota(dimension) => self.iota(ty, *dimension),
            Kind::Elementwise(op) => {
                match (args.len() == 3 && args[1].ty == *ty && kind.is("select")).then(|| self.select_whole(args)) {
                    Some(Some(whole)) => Ok(whole),
                    _ => self.elementwise(ty, *op, args),
                }
            }
            Kind::Bitcast => self.bitcast(ty, &args[0]),
            Kind::Reshape => Ok(args[0].reshaped(ty)),
            Kind::View(axes) => self.view(ty, axes, &args[0], &args[1..]),
            Kind::Concatenate(dimension) => self.concatenate(ty, *dimension, args),
            Kind::Pad(slides) => self.pad(ty, slides, args),
            Kind::UpdateSlice(axes) => self.update_slice(axes, args),
            Kind::Gather(indexing) => self.gather(ty, indexing, args),
            Kind::Dot(dot) => self.dot(ty, dot, args),
            Kind::Convolution(convolution) => self.convolution(ty, convolution, args),
            _ => unreachable!("it has several results or regions, or was inlined"),
        }
    }
}
