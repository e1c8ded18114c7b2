use xla_ffi::testing::Invocation;
use xla_ffi::{Code, Error, Result, Status, handler};

use crate::failure;

#[test]
fn every_code_has_xlas_number_and_name() {
    let errors = [
        (Error::cancelled(""), "CANCELLED"),
        (Error::unknown(""), "UNKNOWN"),
        (Error::invalid_argument(""), "INVALID_ARGUMENT"),
        (Error::deadline_exceeded(""), "DEADLINE_EXCEEDED"),
        (Error::not_found(""), "NOT_FOUND"),
        (Error::already_exists(""), "ALREADY_EXISTS"),
        (Error::permission_denied(""), "PERMISSION_DENIED"),
        (Error::resource_exhausted(""), "RESOURCE_EXHAUSTED"),
        (Error::failed_precondition(""), "FAILED_PRECONDITION"),
        (Error::aborted(""), "ABORTED"),
        (Error::out_of_range(""), "OUT_OF_RANGE"),
        (Error::unimplemented(""), "UNIMPLEMENTED"),
        (Error::internal(""), "INTERNAL"),
        (Error::unavailable(""), "UNAVAILABLE"),
        (Error::data_loss(""), "DATA_LOSS"),
        (Error::unauthenticated(""), "UNAUTHENTICATED"),
    ];
    for (number, (error, name)) in (1..).zip(errors) {
        assert_eq!((error.code() as u32, error.code().name()), (number, name));
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the order is unreadable")]
struct Unreadable(#[source] std::num::ParseIntError);

#[test]
fn foreign_errors_convert_with_their_causes() {
    let error = Error::from(Unreadable("x".parse::<u8>().unwrap_err()));
    assert_eq!(error.to_string(), "UNKNOWN: the order is unreadable: invalid digit found in string");
    assert_eq!(Error::from(u8::try_from(256).unwrap_err()).code(), Code::OutOfRange);
    assert_eq!(Error::from(Vec::<u8>::new().try_reserve(usize::MAX).unwrap_err()).code(), Code::ResourceExhausted);
}

#[test]
fn an_error_survives_being_a_standard_error() {
    let error = Error::data_loss("gone");
    assert_eq!(Error::from(Status::from(error.clone())), error);
    assert_eq!(Box::<dyn std::error::Error>::from(error).to_string(), "DATA_LOSS: gone");
}

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("a second panic");
    }
}

#[handler]
fn fail(_out: &mut u8, how: &str) -> Result<()> {
    match how {
        "prefixed" => Err(Error::aborted("fail: once")),
        "nul" => Err(Error::not_found("a\0b")),
        "panic" => panic!("{how} at {}", 1),
        _ => std::panic::panic_any(Bomb),
    }
}

#[test]
fn errors_and_panics_cross_the_boundary_with_the_operations_name() {
    let run = |how| failure(Invocation::of::<fail>().attribute("how", how).run());
    assert_eq!(run("prefixed"), "ABORTED: fail: once");
    assert_eq!(run("nul"), "NOT_FOUND: fail: a\\0b");
    assert_eq!(run("panic"), "INTERNAL: fail: panicked: panic at 1");
    assert_eq!(run("bomb"), "INTERNAL: fail: panicked: (no message)");
}
