// The header ships in jaxlib, under jax.ffi.include_dir(); requirements.txt pins the version.
#include "xla/ffi/api/c_api.h"
