use xla_ffi::check::{self, Identical};
use xla_ffi::cuda::{DeviceBuffer, DeviceOutput};
use xla_ffi::testing::Invocation;
use xla_ffi::{DType, Result, handler};

#[track_caller]
fn fails(outcome: Result<()>, complaint: &str) {
    assert_eq!(crate::failure(outcome), format!("INVALID_ARGUMENT: op: {complaint}"));
}

/// On a device, buffers keep their addresses even if they overlap.
#[handler(name = "op", platform = "cuda")]
fn validate(x: DeviceBuffer<'_>, absent: Option<DeviceBuffer<'_>>, outs: Vec<DeviceOutput<'_>>) -> Result<()> {
    let [same, other] = &outs[..] else { panic!("two results are passed") };

    check::shape(&x, 24)?;
    check::shape(&x, (6, 4))?;
    check::shape(&x, (2, 3, 4))?;
    fails(check::shape(&x, 6), "x has shape [2, 3, 4], expected batch = 6");
    fails(check::shape(&x, (4, 6)), "x has shape [2, 3, 4], expected (batch, size) = (4, 6)");
    fails(check::shape(&x, (2, 4, 3)), "x has shape [2, 3, 4], expected (batch, rows, columns) = (2, 4, 3)");
    fails(check::shape(other, (1, 1, 5)), "outs[1] has shape [5], expected (batch, rows, columns) = (1, 1, 5)");
    check::dims(&x, &[2, 3, 4])?;
    fails(check::dims(&x, &[6, 4]), "x has shape [2, 3, 4], expected [6, 4]");

    check::rank(&x, 3)?;
    fails(check::rank(&Some(x), 2), "x has rank 3, expected 2");
    check::max_rank(&x, 3)?;
    fails(check::max_rank(&x, 2), "x has rank 3, expected at most 2");
    check::min_size(&x, 24)?;
    fails(check::min_size(&x, 25), "x has 24 elements, expected at least 25");
    check::same_size(same, &x)?;
    fails(check::same_size(other, &x), "outs[1] has 5 elements, expected 24 (from x)");

    check::dtype(&x, DType::F32)?;
    fails(check::dtype(&x, DType::I32), "x has dtype float32, expected int32");
    check::same_dtype(same, &x)?;
    fails(check::same_dtype(other, &x), "outs[1] has dtype uint8, expected float32 (from x)");

    check::no_overlap(other, &x, Identical::Refused)?;
    check::no_overlap(same, &x, Identical::Allowed)?;
    fails(check::no_overlap(same, &x, Identical::Refused), "outs[0] overlaps x in memory");

    check::shape(&absent, 1).and(check::dims(&absent, &[1])).and(check::min_size(&absent, 1))?;
    check::rank(&absent, 9).and(check::max_rank(&absent, 0)).and(check::dtype(&absent, DType::Bool))?;
    check::same_dtype(&x, &absent).and(check::same_size(&absent, &x))?;
    check::no_overlap(&x, &absent, Identical::Refused)
}

#[test]
fn each_validator_passes_fails_and_ignores_an_absent_buffer() -> Result<()> {
    let call = Invocation::of::<validate>().operand(&[2, 3, 4], &[0_f32; 24]);
    call.result(DType::F32, &[24]).result(DType::U8, &[5]).alias(0, 0).run().map(drop)
}
