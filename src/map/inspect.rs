//! The plain C entries through which Python asks about a program, so that what is supported is known once.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{UnwindSafe, catch_unwind};

use lanes_compiler::{Compiled, Way};
use lanes_cuda::{Gpu, Scheduling};
use serde_json::{Value, json};

use super::cuda::never_waiting;
use super::ways::{Ways, instructions};
use super::{Grid, gpu_ways};

/// A JSON object, `{"error"}` or what Python must know of the program, which lasts until this thread asks again.
///
/// # Safety
///
/// `text` points to `len` readable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lanes_map_inspect(
    text: *const u8,
    len: usize,
    elements: usize,
    on_gpu: bool,
    with_listing: bool,
) -> *const c_char {
    // SAFETY: the caller vouches for the bytes, and a null pointer is not read.
    let text = if text.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(text, len) } };
    reply(|| inspect(&String::from_utf8_lossy(text), elements, on_gpu, with_listing))
}

/// The same for how a call of the program would be launched on this machine's GPUs.
///
/// # Safety
///
/// Both are C strings. `extents` is JSON: the leading extents of each operand, then those of each result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lanes_map_inspect_launch(text: *const c_char, extents: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let [text, extents] = [text, extents].map(|string| unsafe { CStr::from_ptr(string) }.to_string_lossy());
    reply(|| launch(&text, &extents).map_err(|error| error.to_string()))
}

fn reply(ask: impl FnOnce() -> Result<Value, String> + UnwindSafe) -> *const c_char {
    thread_local!(static REPLY: RefCell<CString> = RefCell::default());
    let reply = catch_unwind(ask)
        .unwrap_or_else(|_| Err("the compiler panicked, which is a bug in jax-lanes".into()))
        .unwrap_or_else(|error| json!({ "error": error }));
    // JSON escapes every NUL.
    REPLY.set(CString::new(reply.to_string()).unwrap_or_default());
    REPLY.with_borrow(|reply| reply.as_ptr())
}

fn inspect(text: &str, elements: usize, on_gpu: bool, with_listing: bool) -> Result<Value, String> {
    let ways = Ways::new(text, on_gpu).map_err(|error| error.message().to_owned())?;
    let describe = |way: Way, compiled: &Compiled| {
        json!({
            "calls_plugins": !compiled.plugin_requests.is_empty(),
            "can_escape": compiled.escapes,
            "diverges": compiled.diverges,
            "has_machine_code": on_gpu || ways.has_machine_code,
            "has_status": compiled.has_status(),
            "instructions": instructions(&compiled.program),
            "listing": with_listing.then(|| format!("{:#}", compiled.program)),
            "profile": ways.profile,
            "updates": compiled.updates,
            "way": way.name(),
        })
    };
    if on_gpu {
        let scheduling = Scheduling::from_environment().map_err(|error| error.to_string())?;
        let choice = gpu_ways::choose(&ways, elements, scheduling, |_| true).map_err(|error| error.to_string())?;
        let mut reply = describe(choice.way, choice.compiled);
        reply["team"] = choice.estimate.team.into();
        reply["nanoseconds"] = choice.estimate.nanoseconds.into();
        return Ok(reply);
    }
    ways.choose(elements, |_| true).map(|(way, compiled)| describe(way, compiled)).map_err(ToString::to_string)
}

fn launch(text: &str, extents: &str) -> Result<Value, Box<dyn std::error::Error>> {
    let (operands, results): (Vec<_>, Vec<_>) = serde_json::from_str(extents)?;
    let grid = Grid::from_extents(&operands, &results).ok_or("the buffers span no grid")?;
    let (ways, scheduling) = (Ways::new(text, true)?, Scheduling::from_environment()?);
    let choice = gpu_ways::choose(&ways, grid.elements, scheduling, |it| it.results.len() == results.len())?;
    let map = never_waiting(choice.compiled, &grid, choice.estimate.team, scheduling);
    let mut gpus: Vec<_> = Gpu::all().unwrap_or_default().into_iter().map(|(_, gpu)| gpu).collect();
    gpus.dedup();
    let jobs = gpus.into_iter().map(|gpu| map.job(gpu)).collect::<Result<Vec<_>, _>>()?;
    let is_recordable = jobs.iter().all(|job| job.is_recordable());
    Ok(json!({
        "is_along": choice.way == Way::Along,
        "team": choice.estimate.team,
        "counts_steps": choice.compiled.max_steps.is_some(),
        "most_nanoseconds": choice.estimate.most_nanoseconds.min(f64::MAX),
        "workspace_in_graphs": jobs.iter().map(|job| job.workspace_bytes()).max().filter(|_| is_recordable),
    }))
}
