//! Compiles to machine code: the kernels of a tile, or the whole program of one element or of a pack.
//!
//! Vector code handles a *group* of lanes at a time, as many as a register holds at 4 bytes each. A 64-bit value takes
//! two registers for a group. Scalar code uses the 128-bit forms of the same instructions, so one table serves both.
//!
//! `kernel` and `element` have `select` pick instructions over unlimited registers, `allocate` fits those into the real
//! ones, and `assembler` writes the bytes. `target` says what each of them needs from `x86` or `neon`.

mod allocate;
#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
mod apple;
mod assembler;
mod body;
mod callout;
mod element;
mod executable;
mod expand;
mod kernel;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pages;
mod registers;
mod scopes;
mod select;
mod target;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use executable::{Binding, ElementCode, Executable, Exit, Running};
#[cfg(target_arch = "aarch64")]
pub use neon::disassemble;
pub use pages::see_new_code;
#[cfg(target_arch = "x86_64")]
pub use x86::disassemble;

#[cfg(target_arch = "aarch64")]
use self::neon::{Code, ElementFn, Encoding, Isa, KernelFn};
#[cfg(target_arch = "x86_64")]
use self::x86::{Code, ElementFn, Encoding, Isa, KernelFn};
