//! Each misuse of the macros gets one error, on the offending token, that says what to write.
//!
//! After changing a message, run this with `TRYBUILD=overwrite` and review the `.stderr` files.

#[test]
fn misuse_of_the_macros_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
