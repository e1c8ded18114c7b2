//! Calls into LAPACK, which [`crate::linalg`] turns into lane code.

use super::Lowerer;
use super::tensor::Tensor;
use crate::error::{Error, Result};
use crate::hlo::{Attributes, TensorType};
use crate::limits;
use crate::linalg::{Dense, Routine};
use crate::scalar::{DType, Scalar, convert};

impl Lowerer<'_> {
    pub fn routine(
        &mut self,
        types: &[&TensorType],
        routine: &Routine,
        options: &Attributes,
        args: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let all_types = || args.iter().map(|arg| &arg.ty).chain(types.iter().copied());
        if all_types().any(|ty| ty.shape.iter().map(|&size| size.max(1)).product::<usize>() > limits::MATRIX_VALUES) {
            return Err(Error::unsupported(format!("its matrices have over {} values", limits::MATRIX_VALUES)));
        }
        let wide = |dtype: DType| if dtype.is_narrow_float() { DType::F32 } else { dtype };
        let dense = |arg: &Tensor| {
            let (dtype, entries) = (wide(arg.ty.dtype), self.entries(arg)?);
            Ok(Dense { dtype, shape: arg.ty.shape.to_vec(), elements: self.converted(entries, dtype) })
        };
        let operands = args.iter().map(dense).collect::<Result<Vec<_>>>()?;
        let wanted: Vec<_> = types.iter().map(|ty| (wide(ty.dtype), ty.len())).collect();
        let before = self.builder.emitted();
        let results = routine.call(&mut self.builder, &|key| options.get(key)?.as_i64(), &operands, &wanted);
        self.excuse(self.builder.emitted() - before);
        // A later jaxlib may well give a routine other results.
        let results = results.map_err(|error| Error::unsupported(error.to_string()))?;
        let tensor = |(ty, entries): (&&TensorType, _)| {
            let entries = self.converted(entries, ty.dtype);
            self.values(ty, entries)
        };
        Ok(types.iter().zip(results).map(tensor).collect())
    }

    fn converted(&mut self, entries: Vec<Scalar>, dtype: DType) -> Vec<Scalar> {
        entries.into_iter().map(|entry| convert(&mut self.builder, entry, dtype)).collect()
    }
}
