use xla_ffi::cuda::{Device, Stream, Workspace};
use xla_ffi::testing::Invocation;
use xla_ffi::{Result, handler};

#[handler(platform = "cuda")]
fn launch(stream: Stream<'_>, device: Device, workspace: Workspace<'_>, bytes: usize) -> Result<()> {
    assert!(stream.as_raw().is_null() && device.ordinal() == 0);
    assert_eq!(workspace.allocate(0)?.ptr().address(), 0);
    // Each round fits only if the last has given its memory back.
    for _ in 0..3 {
        let (first, second) = (workspace.allocate(bytes)?, workspace.allocate(bytes)?);
        assert!(first.ptr().address().abs_diff(second.ptr().address()) >= bytes as u64);
    }
    Ok(())
}

#[test]
fn workspace_is_returned_and_a_refusal_names_the_operation() {
    let run = |bytes: i32| Invocation::of::<launch>().device_memory(1024).attribute("bytes", bytes).run();
    assert_eq!(run(512), Ok(vec![]));
    assert_eq!(
        crate::failure(run(600)),
        "RESOURCE_EXHAUSTED: launch: cannot allocate 600 bytes of device workspace: the device is full"
    );
}
