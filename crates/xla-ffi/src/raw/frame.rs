//! Reads XLA's call frame. It forms no reference to the memory of a buffer.

use std::ffi::c_void;

use xla_ffi_sys as sys;

use super::Runtime;
use crate::attribute::Value;
use crate::definition::Side;
use crate::info::Label;
use crate::shape::batch_size;
use crate::{BufferInfo, DType, Result, Scalar};

/// The operands, results and attributes of one call.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(&'a sys::XLA_FFI_CallFrame);

/// A buffer whose description has been checked. Its memory may be on any device, and absent.
#[derive(Clone, Copy)]
pub(crate) struct RawBuffer<'a> {
    pub info: BufferInfo<'a>,
    pub data: *mut u8,
}

/// # Safety
///
/// Unless it is null or `len` is not positive, `start` must point to `len` values that do not change during `'a`.
#[inline]
unsafe fn slice<'a, T>(start: *const T, len: impl TryInto<usize>) -> &'a [T] {
    match len.try_into() {
        // SAFETY: the caller's word.
        Ok(len) if !start.is_null() && start.is_aligned() => unsafe { std::slice::from_raw_parts(start, len) },
        _ => &[],
    }
}

impl<'a> Frame<'a> {
    /// # Safety
    ///
    /// The frame must keep the promises of XLA's header for `'a`.
    #[inline]
    pub unsafe fn new(frame: &'a sys::XLA_FFI_CallFrame) -> Self {
        Self(frame)
    }

    #[inline]
    pub fn runtime(self) -> Runtime<'a> {
        // SAFETY: both are this frame's.
        unsafe { Runtime::new(self.0.api, self.0.ctx) }
    }

    #[inline]
    pub fn count(self, side: Side) -> usize {
        (if side == Side::Operands { self.0.args.size } else { self.0.rets.size }).max(0) as usize
    }

    #[inline(always)]
    pub fn buffer(self, side: Side, index: usize, label: Label) -> Result<RawBuffer<'a>> {
        let sys::XLA_FFI_CallFrame { args, rets, .. } = self.0;
        let (types, entries, size, wanted) = match side {
            Side::Operands => (args.types, args.args, args.size, sys::XLA_FFI_ArgType_BUFFER),
            Side::Results => (rets.types, rets.rets, rets.size, sys::XLA_FFI_RetType_BUFFER),
        };
        // SAFETY: both arrays have `size` entries, and an entry of that type points to a buffer.
        unsafe {
            let is_buffer = slice(types, size).get(index) == Some(&wanted);
            buffer(slice(entries, size).get(index).filter(|_| is_buffer), label)
        }
    }

    #[inline]
    pub fn attribute_names(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: there are `size` names, each a span that lives as long as the frame.
        unsafe { slice(self.0.attrs.names, self.0.attrs.size).iter().map(|&name| bytes(name)) }
    }

    /// The first attribute whose name passes `is_wanted`.
    #[inline]
    pub fn attribute(self, is_wanted: impl FnMut(&'a [u8]) -> bool) -> Option<Value<'a>> {
        let (attrs, index) = (&self.0.attrs, self.attribute_names().position(is_wanted)?);
        // SAFETY: both arrays have `size` entries, and each type says what its attribute points to.
        unsafe { Some(value(*slice(attrs.types, attrs.size).get(index)?, *slice(attrs.attrs, attrs.size).get(index)?)) }
    }
}

/// # Safety
///
/// A pointer that is not null must be to an `XLA_FFI_Buffer` that lives for `'a`.
#[inline]
unsafe fn buffer<'a>(entry: Option<&*mut c_void>, label: Label) -> Result<RawBuffer<'a>> {
    // SAFETY: the caller's word.
    let Some(buffer) = entry.and_then(|entry| unsafe { entry.cast::<sys::XLA_FFI_Buffer>().as_ref() }) else {
        return Err(label.error("is missing or is not a buffer"));
    };
    let Some(dtype) = DType::from_raw(buffer.dtype) else {
        return Err(label.error(format_args!("has the unknown dtype {}", buffer.dtype)));
    };
    // SAFETY: there are `rank` dimensions, and `usize` is laid out as `i64` on the targets that this crate builds for.
    let dims = unsafe { slice(buffer.dims.cast::<usize>(), buffer.rank) };
    let well_formed = dims.len() as i64 == buffer.rank && dims.iter().all(|&dim| dim as isize >= 0);
    let address = buffer.data.expose_provenance();
    let fits = |&len: &usize| dtype.size_of(len).and_then(|bytes| address.checked_add(bytes)).is_some();
    match batch_size(dims).ok().filter(fits) {
        Some(len) if well_formed => {
            Ok(RawBuffer { info: BufferInfo { label, dtype, dims, len, address }, data: buffer.data.cast() })
        }
        _ => Err(label.error("has a negative dimension, or more elements than memory can hold")),
    }
}

/// # Safety
///
/// `span` must be null, or it and its bytes must live for `'a`.
#[inline]
unsafe fn bytes<'a>(span: *const sys::XLA_FFI_ByteSpan) -> &'a [u8] {
    // SAFETY: the caller's word.
    unsafe { span.as_ref().map_or(&[], |span| slice(span.ptr.cast(), span.len)) }
}

/// # Safety
///
/// `attribute` must be null, or point to an attribute of type `kind` that lives for `'a`.
unsafe fn value<'a>(kind: sys::XLA_FFI_AttrType, attribute: *mut c_void) -> Value<'a> {
    let elements = |dtype, start: *mut c_void, count| {
        let dtype = DType::from_raw(dtype)?;
        let size = dtype.size_of(count)?;
        // SAFETY: the attribute holds `count` elements of its dtype. An empty one is null, which `slice` allows.
        Some((dtype, unsafe { slice::<u8>(start.cast(), size) })).filter(|(_, bytes)| bytes.len() == size)
    };
    // SAFETY: the caller's word.
    let known = unsafe {
        match kind {
            sys::XLA_FFI_AttrType_STRING => Some(Value::String(bytes(attribute.cast()))),
            sys::XLA_FFI_AttrType_SCALAR => (attribute.cast::<sys::XLA_FFI_Scalar>().as_ref())
                .and_then(|scalar| elements(scalar.dtype, scalar.value, 1))
                .and_then(|(dtype, bytes)| Scalar::from_bytes(dtype, bytes))
                .map(Value::Scalar),
            sys::XLA_FFI_AttrType_ARRAY => (attribute.cast::<sys::XLA_FFI_Array>().as_ref())
                .and_then(|array| elements(array.dtype, array.data, array.size))
                .map(|(dtype, bytes)| Value::Array(dtype, bytes)),
            _ => None,
        }
    };
    known.unwrap_or(Value::Unsupported)
}
