//! Tests that need no GPU: the text is snapshotted, run on the host beside an oracle, and compiled with NVRTC.

mod choose;
mod host;
mod map;
mod programs;

use crate::{Gpu, Job, Nvrtc};

/// So small that a thousand elements make every thread run several.
const GPU: Gpu = Gpu { architecture: 90, threads: 256, cuda: (13, 0) };

/// A job's text without the parts that are the same for all.
fn generated(job: &Job) -> String {
    let headers = crate::map::HEADERS.into_iter().chain([crate::job::PRELUDE, crate::choose::KERNEL]);
    let text = headers.fold(job.kernel.source.to_string(), |text, header| text.replace(header, ""));
    text.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Seeded bits (SplitMix64).
fn random(seed: usize) -> u64 {
    let mix = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
    let x = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(x, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

/// The low `width` bytes of each number.
fn pack(width: usize, numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    numbers.into_iter().flat_map(|number| number.to_le_bytes().into_iter().take(width)).collect()
}

#[test]
#[ignore = "needs the path of libnvrtc.so in JAX_LANES_NVRTC"]
#[allow(unsafe_code)]
fn nvrtc_compiles_every_kind_of_kernel() {
    let path = std::env::var_os("JAX_LANES_NVRTC").expect("JAX_LANES_NVRTC is not set");
    // SAFETY: the first names no library, and whoever runs the test vouches for the second.
    unsafe { Nvrtc::search(["/nowhere/libnvrtc.so".into(), path.into()]) };
    let nvrtc = Nvrtc::find(Some(GPU)).unwrap();
    let maps = programs::all().map(|case| case.job());
    for (job, architecture) in maps.chain(choose::jobs()).zip([90, 75].into_iter().cycle()) {
        let cubin = nvrtc.compile(&job.kernel.source, architecture).unwrap_or_else(|error| panic!("{error}"));
        assert!(cubin.bytes().starts_with(b"\x7fELF"));
    }
    assert!(nvrtc.compile("not C++", 90).unwrap_err().to_string().contains("lanes.cu(1)"));

    let advice = |gpu| Nvrtc::find(Some(gpu)).unwrap_err().to_string();
    assert!(advice(Gpu { architecture: 999, ..GPU }).contains("does not know sm_999"));
    let old_driver = advice(Gpu { cuda: (11, 8), ..GPU });
    assert!(old_driver.contains("needs a driver for CUDA") && old_driver.contains("nvidia-cuda-nvrtc-cu12"));
}
