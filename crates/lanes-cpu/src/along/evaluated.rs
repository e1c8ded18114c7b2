//! For a program that can only run along, on a machine without machine code: right, and very slow.

use lanes_compiler::ir::{Cell, Evaluator, Program, Space};

use crate::Error;
use crate::job::{Job, Shares};
use crate::workspace::try_zeroed;

pub fn evaluate(program: &Program, job: &Job, shares: Shares) -> Result<(), Error> {
    let arrays: Vec<_> = job.engine.result_arrays().collect();
    let mut results = arrays.iter().map(|array| try_zeroed::<u8>(array.bytes())).collect::<Result<Vec<_>, _>>()?;
    let no_room = || Error::OutOfMemory { bytes: program.local_bytes() };
    let mut evaluator = Evaluator::try_new(program).ok_or_else(no_room)?;
    for (mut share, partial) in shares {
        let sums = job.sums_in(partial);
        while let Some(element) = share.take(1) {
            let number = element.elements.start;
            let operands: Vec<_> = (0..job.operands.len())
                .map(|operand| job.part(operand, job.engine.operand_array(operand).bytes(), number))
                .collect();
            results.iter_mut().for_each(|bytes| bytes.fill(0));
            let mut targets: Vec<_> = results.iter_mut().map(Vec::as_mut_slice).collect();
            let has_failed = std::cell::Cell::new(false);
            let call = |plugin, operands: &[&[u8]], results: &mut [&mut [u8]]| {
                has_failed.set(job.pool.call_plugin(plugin, number, operands, results).is_err());
                !has_failed.get()
            };
            evaluator
                .run_while(&operands, &mut targets, &mut || !job.is_stopped(), &call)
                .map_err(|_| if has_failed.get() || job.is_stopped() { Error::Stopped } else { no_room() })?;
            for (result, ((output, _), bytes)) in element.outputs.into_iter().zip(&results).enumerate() {
                if !matches!(arrays[result].space, Space::Sum(_)) {
                    output.write_copy_of_slice(bytes);
                    continue;
                }
                let cell = arrays[result].cell;
                for (total, term) in job.sum(&sums, result, number).iter().zip(bytes.chunks(cell.bytes())) {
                    let term = if cell == Cell::F32 {
                        bytemuck::pod_read_unaligned::<f32>(term).into()
                    } else {
                        bytemuck::pod_read_unaligned::<f64>(term)
                    };
                    total.set(total.get() + term);
                }
            }
            job.pool.finished(1);
        }
    }
    Ok(())
}
