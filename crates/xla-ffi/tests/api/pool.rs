use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use xla_ffi::testing::Invocation;
use xla_ffi::{DType, Pool, Result, ensure, handler};

use crate::failure;

fn on_every_pool(call: Invocation) -> [Invocation; 4] {
    [call.clone().threads(0), call.clone().threads(1), call.clone().busy_pool(), call]
}

#[handler]
fn iota(out: &mut [u32], pool: Pool<'_>) -> Result<()> {
    let locals = AtomicUsize::new(0);
    let init = || Ok(locals.fetch_add(1, Ordering::Relaxed));
    pool.for_each_with(out.chunks_mut(100).zip((0..).step_by(100)), init, |_, (chunk, start)| {
        pool.for_each(chunk.iter_mut().zip(start..), |(out, index)| {
            *out += index;
            Ok(())
        })
    })?;
    assert!((1..=pool.threads()).contains(&locals.into_inner()));
    Ok(())
}

#[test]
fn nested_loops_visit_each_item_once_even_if_no_task_starts() -> Result<()> {
    for call in on_every_pool(Invocation::of::<iota>().result(DType::U32, &[1001])) {
        assert_eq!(call.run()?[0].values::<u32>(), Vec::from_iter(0..1001));
    }
    Ok(())
}

#[handler]
fn fail_from(first: usize, pool: Pool<'_>) -> Result<()> {
    pool.for_each(0.., |index| {
        // Gives later items the chance to fail sooner.
        if index == first {
            thread::sleep(std::time::Duration::from_millis(20));
        }
        ensure!(index < first, "item {index}");
        Ok(())
    })
}

#[test]
fn the_earliest_failure_wins_and_ends_the_loop() {
    for call in on_every_pool(Invocation::of::<fail_from>().attribute("first", 500)) {
        assert_eq!(failure(call.run()), "INVALID_ARGUMENT: fail_from: item 500");
    }
}

#[handler]
fn meet(out: &mut u8, on_caller: bool, pool: Pool<'_>) -> Result<()> {
    let (caller, barrier, ended) = (thread::current().id(), Barrier::new(pool.threads()), AtomicUsize::new(0));
    let outcome = pool.cooperate(usize::MAX, || {
        barrier.wait();
        assert_ne!(thread::current().id() == caller, on_caller, "in a task");
        thread::sleep(std::time::Duration::from_millis(20));
        ended.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    *out = ended.into_inner() as u8;
    ensure!(outcome.is_err_and(|error| error.message().contains("in a task")), "the panic was lost");
    Ok(())
}

#[test]
fn a_panic_on_any_thread_is_an_error_once_the_others_have_ended() -> Result<()> {
    assert_eq!(Invocation::of::<meet>().attribute("on_caller", true).run()?[0].bytes(), [3]);
    assert_eq!(Invocation::of::<meet>().attribute("on_caller", false).run()?[0].bytes(), [1]);
    Ok(())
}
