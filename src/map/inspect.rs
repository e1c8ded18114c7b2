//! The plain C entries through which Python asks about a program, so that what is supported is known once.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{UnwindSafe, catch_unwind};

use lanes_compiler::Way;
use lanes_compiler::cost::{self, Term};
use lanes_cuda::{Gpu, Scheduling};
use serde_json::{Value, json};
use xla_ffi::{Error, Result};

use super::cuda::{job, never_waiting};
use super::programs::{Platform, Programs};
use super::{Grid, modes};
use crate::choose::cpu::Planes;

/// The constants of the cost model that Python's estimates share.
#[unsafe(no_mangle)]
pub extern "C" fn lanes_map_inspect_model() -> *const c_char {
    reply(|| {
        // A wrong level is reported by the first call that needs one.
        let shuffled = |bytes| lanes_cpu::Level::detect().map_or(0, |level| Planes::capacity(level, bytes));
        Ok(json!({
            "cached_bytes": cost::CACHED_BYTES,
            "fresh_bytes": cost::FRESH_BYTES,
            "least_call": Term::Call.price(),
            "least_byte": Term::CachedByte.price() / cost::THREADS as f64,
            "least_gpu_call": lanes_cuda::CALL,
            "least_gpu_byte": lanes_cuda::BYTE,
            "optimisations": lanes_compiler::Pipeline::optimisations(),
            "shuffled_entries": (0..=8).map(shuffled).collect::<Vec<_>>(),
            "threads": cost::THREADS,
            "usual_trips": cost::USUAL_TRIPS,
        }))
    })
}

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
    let platform = if on_gpu { Platform::Gpu } else { Platform::Cpu };
    reply(|| inspect(&String::from_utf8_lossy(text), elements, platform, with_listing))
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
    reply(|| launch(&text, &extents))
}

fn reply(ask: impl FnOnce() -> Result<Value> + UnwindSafe) -> *const c_char {
    thread_local!(static REPLY: RefCell<CString> = RefCell::default());
    let reply = catch_unwind(ask)
        .unwrap_or_else(|_| Err(Error::internal("the compiler panicked, which is a bug in jax-lanes")))
        .unwrap_or_else(|error| json!({ "error": error.message() }));
    // JSON escapes every NUL.
    REPLY.set(CString::new(reply.to_string()).unwrap_or_default());
    REPLY.with_borrow(|reply| reply.as_ptr())
}

fn inspect(text: &str, elements: usize, platform: Platform, with_listing: bool) -> Result<Value> {
    let programs = Programs::new(text, platform)?;
    let modes = modes::estimates(&programs, elements)?;
    let (mode, build) = modes::first_fitting(&programs, &modes, None)?;
    let compiled = &build.compiled;
    let listing = || -> Result<String> {
        let build = programs.in_place(build, compiled.updates.clone()).unwrap_or_else(|| build.clone());
        Ok(match platform {
            Platform::Cpu => format!("{:#}", build.on_cpu()?.program()),
            Platform::Gpu => format!("{:#}", lanes_cuda::as_printed(&build.compiled.program)),
        })
    };
    let suitable: Vec<_> = modes.iter().filter(|other| other.way == mode.way || other.is_suitable()).collect();
    Ok(json!({
        "bytes_held": programs.any().map_or(0, |build| build.compiled.program.local_bytes()),
        "calls_plugins": !compiled.plugin_requests.is_empty(),
        "can_escape": compiled.escapes,
        "diverges": compiled.diverges,
        "has_machine_code": programs.has_machine_code,
        "instructions": modes::instructions(&compiled.program),
        "listing": with_listing.then(listing).transpose()?,
        "mode": mode,
        "modes": suitable,
        "name": programs.name,
        "updates": compiled.updates,
    }))
}

fn launch(text: &str, extents: &str) -> Result<Value> {
    let (operands, results): (Vec<_>, Vec<_>) = serde_json::from_str(extents).map_err(Error::invalid_argument)?;
    let grid = Grid::from_extents(&operands, &results).ok_or(Error::invalid_argument("the buffers span no grid"))?;
    let programs = Programs::new(text, Platform::Gpu)?;
    let modes = modes::estimates(&programs, grid.elements)?;
    let (mode, build) = modes::first_fitting(&programs, &modes, Some(results.len()))?;
    let scheduling = Scheduling::from_environment().map_err(crate::cuda::error)?;
    let map = never_waiting(&build.compiled, &grid, mode.team, scheduling);
    let mut gpus: Vec<_> = Gpu::all().unwrap_or_default().into_iter().map(|(_, gpu)| gpu).collect();
    gpus.dedup();
    let jobs = gpus.into_iter().map(|gpu| job(build, &map, gpu)).collect::<Result<Vec<_>>>()?;
    if jobs.is_empty() && build.pipeline.dump.0.is_some() {
        job(build, &map, Gpu::USUAL)?;
    }
    let is_recordable = jobs.iter().all(|job| job.is_recordable());
    Ok(json!({
        "is_along": mode.way == Way::Along,
        "team": mode.team,
        "counts_steps": build.compiled.max_steps.is_some(),
        "most_nanoseconds": mode.most_nanoseconds,
        "workspace_in_graphs": jobs.iter().map(|job| job.workspace_bytes()).max().filter(|_| is_recordable),
    }))
}
