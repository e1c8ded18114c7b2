//! The function that XLA calls. No panic passes it.

use xla_ffi_sys as sys;

use super::Frame;
use super::borrow::Lender;
use crate::call::Call;
use crate::definition::{Definition, Handler};
use crate::error::catch_panic;
use crate::{Attributes, Error, Result, Scratch};

/// The type of [`entry`].
pub type Entry = unsafe extern "C" fn(*mut sys::XLA_FFI_CallFrame) -> *mut sys::XLA_FFI_Error;

/// The oldest API whose structs are laid out as this crate expects: that of jax 0.10.
const OLDEST_VERSION: (i32, i32) = (0, 3);
const OWN_VERSION: (i32, i32) = (sys::XLA_FFI_API_MAJOR as i32, sys::XLA_FFI_API_MINOR as i32);

/// Serves the metadata query and every stage of `H`.
///
/// # Safety
///
/// `frame` must keep the promises of XLA's header, with buffers on the platform of `H`.
pub unsafe extern "C" fn entry<H: Handler>(frame: *mut sys::XLA_FFI_CallFrame) -> *mut sys::XLA_FFI_Error {
    // SAFETY: the caller's word.
    let (raw, frame) = unsafe { (&*frame, Frame::new(&*frame)) };
    let definition = H::DEFINITION;
    let outcome = catch_panic(|| {
        // The metadata query claims to be an execution, so it is looked for first.
        // SAFETY: the frame is valid.
        if let Some(metadata) = unsafe { metadata_query(raw) } {
            let (major_version, minor_version) = agree_on_version(frame.runtime().version())?;
            let version = super::xla_struct!(XLA_FFI_Api_Version { major_version, minor_version });
            // SAFETY: XLA passed this struct to be filled in.
            unsafe { ((*metadata).api_version, (*metadata).traits) = (version, 0) };
            return Ok(());
        }
        match raw.stage {
            sys::XLA_FFI_ExecutionStage_EXECUTE => {
                let (copies, mut scratch) = (Scratch::new(definition.name), Scratch::new(definition.name));
                // SAFETY: this is the frame's only lender, and the caller vouches for the platform.
                let lender = unsafe { Lender::new(frame, definition.platform, &copies) };
                Call::execute(definition, frame, lender, &mut scratch)
            }
            sys::XLA_FFI_ExecutionStage_INSTANTIATE => instantiate(definition, frame),
            _ => Ok(()),
        }
    });
    match outcome {
        Ok(()) => std::ptr::null_mut(),
        Err(error) => frame.runtime().create_error(&error.within(definition.name)),
    }
}

/// # Safety
///
/// The frame's extension must be null or be what its type says.
#[inline]
unsafe fn metadata_query(frame: &sys::XLA_FFI_CallFrame) -> Option<*mut sys::XLA_FFI_Metadata> {
    let extension = frame.extension_start;
    // SAFETY: the caller's word.
    unsafe {
        (extension.as_ref()?.type_ == sys::XLA_FFI_Extension_Metadata)
            .then(|| (*extension.cast::<sys::XLA_FFI_Metadata_Extension>()).metadata)
    }
}

/// XLA refuses a handler that claims a newer API than its own, so the answer is the older of the two.
fn agree_on_version(runtime: (i32, i32)) -> Result<(i32, i32)> {
    if runtime.0 != OWN_VERSION.0 || runtime < OLDEST_VERSION {
        let ((major, minor), (own_major, oldest_minor)) = (runtime, OLDEST_VERSION);
        return Err(Error::failed_precondition(format_args!(
            "XLA speaks FFI {major}.{minor}, but this library needs {own_major}.{oldest_minor} or a later {own_major}.x"
        )));
    }
    Ok(runtime.min(OWN_VERSION))
}

fn instantiate(definition: &Definition, frame: Frame<'_>) -> Result<()> {
    let Some(build) = definition.state() else { return Ok(()) };
    frame.runtime().set_state(definition.platform, build(&Attributes(frame))?)
}
