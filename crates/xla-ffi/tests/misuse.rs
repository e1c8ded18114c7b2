//! Each mistake in using the macros points at its token. `TRYBUILD=overwrite` updates the expected messages.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
