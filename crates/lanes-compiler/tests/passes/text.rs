//! The text form itself.

use lanes_compiler::ir::Program;

#[test]
fn a_listing_is_read_back_as_it_was_printed() {
    let text = r#"input0: f32[8]
shared1: u8[2]
table0: f64[3] = -0.0, inf, 0x7ff8000000000001_f64
local1: f32[8]
output0: f32[8]
sum1: f64[3]
%0: i32 = shared1[1_i64]
fill local1, 0.1_f32
invoke (local1) = (input0) {"method":{"Fourier":["Forward",[4,1]]},"precision":"Single","batch":1}
copy output0, local1
%1: f64 = switch %0
case 0:
  yield 1e-300
case 1:
  %2: f64 = each %3 < 3 (%4) from (0.0) by (add):
    %5: f64 = table0[%3]
    %6: f64 = add %4, %5
    yield %6
  yield %2
for %7 < 2_i64:
  %8: f64 = loop (%9) from (%1) if true:
    %10: bool = lt %9, 0.0
    %11: f64 = patch sin %10, 1.0, %9
    yield %11; again if %10
  sum1[%7] += %8
  yield
"#;
    let program: Program = text.parse().unwrap();
    program.verify().unwrap();
    assert_eq!(program.to_string(), text);
}

#[test]
fn an_error_names_the_line_and_what_was_expected() {
    let cases = [
        ("local0: f16[4]", "line 1: expected a cell's type"),
        ("local0: f64[many]", "line 1: expected a length"),
        ("local0: f64[4] = 1.0", "line 1: expected the end of the line"),
        ("table0: f64[1] = one", "line 1: expected a constant"),
        ("\n\nfill local0, 1.0", "line 3: expected a declared array"),
        ("%x: real = neg 1.0", "line 1: expected a type"),
        ("%x: f64 = negate 1.0", "line 1: expected an operation"),
        ("%x: f64 = neg 1.0\n%y: f64 = neg %z", "line 2: expected a constant or a defined value"),
        ("each i < 4:\nyield", "line 1: expected a name that starts with %"),
        ("each %i < %n:\nyield", "line 1: expected a count"),
        ("switch 0\ncase 1:\nyield", "line 2: expected the arm's number"),
        ("loop () from () if true:\nyield", "line 2: expected again"),
        ("invoke () = () {}", "line 1: expected a routine"),
    ];
    for (text, message) in cases {
        assert_eq!(text.parse::<Program>().unwrap_err().to_string(), message, "{text:?}");
    }
}

#[test]
fn a_text_that_ends_inside_a_block_is_an_error() {
    let text = "%s: i32 = each %i < 4 (%a) from (0) by (add):\nswitch %i\ncase 0:\nyield\nyield %a";
    assert!(text.parse::<Program>().is_ok());
    for end in 1..=text.rfind("yield").unwrap() {
        assert!(text[..end].parse::<Program>().is_err(), "{:?}", &text[..end]);
    }
}
