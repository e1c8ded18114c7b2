// The peer of crates/xla-ffi/examples/empty.rs, written with XLA's own C++ header.
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error Nothing(ffi::Buffer<ffi::F32>, ffi::ResultBuffer<ffi::F32>, int64_t) { return ffi::Error::Success(); }

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    nothing, Nothing, ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>().Attr<int64_t>("order"));
