// Compiles only if a header lays out the structs that xla-ffi touches as the Rust bindings do.
// build.rs writes rust_layout.inc, with one FIELD for each, as rustc sees it.
#include "wrapper.h"

// Older headers have the same things under other names.
#if XLA_FFI_API_MINOR < 4
#define XLA_FFI_InternalExtension XLA_FFI_Extension_Base
#define XLA_FFI_Error_GetDetails XLA_FFI_Error_GetMessage
#define XLA_FFI_Error_GetDetails_Args XLA_FFI_Error_GetMessage_Args
#endif

#define type_ type

#define FIELD(name, field, offset, size)                                                \
  _Static_assert(offsetof(name, field) == (offset), #name "." #field " has moved");     \
  _Static_assert(sizeof(((name*)0)->field) == (size), #name "." #field " has another size");

#include "rust_layout.inc"
